//! One load client for all servers. It sends requests that were encoded in advance, and reads until
//! the response is complete.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Weir,
    Redis,
    Postgres,
}

impl Protocol {
    /// Returns whether `response` is complete, or an error if it reports a failure.
    fn is_complete(self, response: &[u8], reply_count: usize) -> io::Result<bool> {
        let create_error = || {
            io::Error::other(String::from_utf8_lossy(
                &response[..response.len().min(400)],
            ))
        };
        match self {
            Self::Weir => {
                let Some(header_length) =
                    response.windows(4).position(|bytes| bytes == b"\r\n\r\n")
                else {
                    return Ok(false);
                };
                let headers = String::from_utf8_lossy(&response[..header_length]);
                let content_length = headers
                    .lines()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse::<usize>().ok());
                match content_length {
                    Some(length) if response.len() < header_length + 4 + length => Ok(false),
                    _ if !headers.starts_with("HTTP/1.1 200") => Err(create_error()),
                    Some(_) => Ok(true),
                    // The body is chunked.
                    None => Ok(response.ends_with(b"\r\n0\r\n\r\n")),
                }
            }
            Self::Redis if response.contains(&b'-') => Err(create_error()),
            Self::Redis => {
                Ok(response.iter().filter(|&&byte| byte == b'\n').count() == reply_count)
            }
            Self::Postgres if response.starts_with(b"E") => Err(create_error()),
            // A `ReadyForQuery` message ends the response.
            Self::Postgres => Ok(response.ends_with(b"Z\0\0\0\x05I")),
        }
    }
}

/// An encoded request.
pub struct Request {
    pub bytes: Vec<u8>,
    /// The number of replies. Only a pipeline of Redis commands has more than one.
    pub reply_count: usize,
    /// The sum that the request adds to the server's totals.
    pub units: u64,
}

impl Request {
    /// Creates a request that has one reply and adds no units.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            reply_count: 1,
            units: 0,
        }
    }
}

pub struct Connection {
    protocol: Protocol,
    stream: TcpStream,
}

impl Connection {
    pub fn open(protocol: Protocol, port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_nodelay(true)?;
        Ok(Self { protocol, stream })
    }

    /// Sends `request`, which must have one reply, and returns the response.
    pub fn send_request(&mut self, request: &[u8]) -> io::Result<Vec<u8>> {
        self.stream.write_all(request)?;
        let mut response = Vec::new();
        let mut buffer = [0; 1 << 14];
        while !self.protocol.is_complete(&response, 1)? {
            let byte_count = self.stream.read(&mut buffer)?;
            if byte_count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            response.extend_from_slice(&buffer[..byte_count]);
        }
        Ok(response)
    }
}

/// What the server acknowledged during [`generate_load`].
#[derive(Default)]
pub struct LoadReport {
    pub request_count: u64,
    pub units: u64,
    pub elapsed: Duration,
}

impl LoadReport {
    pub fn requests_per_second(&self) -> f64 {
        self.request_count as f64 / self.elapsed.as_secs_f64()
    }
}

/// Cycles through `requests` for `duration`, with one request in flight on each of `connections`.
/// `rate_limit` is the maximum number of requests per second over all connections.
pub fn generate_load(
    connections: Vec<Connection>,
    requests: &[Request],
    duration: Duration,
    rate_limit: Option<f64>,
) -> io::Result<LoadReport> {
    let start = Instant::now();
    let connection_count = connections.len();
    let run_connection = async |mut index: usize, connection: Connection| {
        connection.stream.set_nonblocking(true)?;
        let mut stream = tokio::net::TcpStream::from_std(connection.stream)?;
        let mut response = Vec::with_capacity(1 << 16);
        let mut report = LoadReport::default();
        while start.elapsed() < duration {
            if let Some(rate_limit) = rate_limit {
                let send_time = start + Duration::from_secs_f64(index as f64 / rate_limit);
                tokio::time::sleep_until(send_time.into()).await;
            }
            let request = &requests[index % requests.len()];
            stream.write_all(&request.bytes).await?;
            response.clear();
            while !connection
                .protocol
                .is_complete(&response, request.reply_count)?
            {
                if stream.read_buf(&mut response).await? == 0 {
                    return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
                }
            }
            report.request_count += 1;
            report.units += request.units;
            index += connection_count;
        }
        io::Result::Ok(report)
    };
    let tasks = FuturesUnordered::new();
    for (index, connection) in connections.into_iter().enumerate() {
        tasks.push(run_connection(index, connection));
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let reports: Vec<LoadReport> = runtime.block_on(tasks.try_collect())?;
    Ok(LoadReport {
        request_count: reports.iter().map(|report| report.request_count).sum(),
        units: reports.iter().map(|report| report.units).sum(),
        elapsed: start.elapsed(),
    })
}
