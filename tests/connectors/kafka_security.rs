//! TLS and SASL for Kafka. The mock cluster has neither, so a proxy provides both.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rdkafka::ClientConfig;
use rdkafka::bindings::{rd_kafka_handle_mock_cluster, rd_kafka_mock_broker_set_host_port};
use rdkafka::producer::{BaseProducer, Producer};

use super::servers::{PASSWORD, write_certificate};
use super::{summing_source_case, wait_for_value, wait_until_down};
use crate::daemon::TestDaemon;
use crate::support::{TestCase, file_source_spec, test_options};

const SASL_HANDSHAKE: u8 = 17;
const API_VERSIONS: u8 = 18;
const SASL_AUTHENTICATE: u8 = 36;

fn read_frame(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    from.read_exact(&mut frame).map(|()| frame)
}

fn write_frame(to: &mut impl Write, frame: &[u8]) -> io::Result<()> {
    to.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
        .and_then(|()| to.flush())
}

/// Forwards requests to `broker`, once `client` has authenticated with PLAIN.
fn run_sasl_proxy(mut client: impl Read + Write, mut broker: TcpStream) -> io::Result<()> {
    let mut is_authenticated = false;
    loop {
        let request = read_frame(&mut client)?;
        let api = request[1];
        let version = request[3];
        let correlation_id = &request[4..8];
        let build_response = |body: &[u8]| [correlation_id, body].concat();
        let mut response = match api {
            SASL_HANDSHAKE => build_response(b"\0\0\0\0\0\x01\0\x05PLAIN"),
            SASL_AUTHENTICATE => {
                is_authenticated = request.ends_with(format!("\0weir\0{PASSWORD}").as_bytes());
                build_response(if is_authenticated {
                    b"\0\0\xff\xff\0\0\0\0"
                } else {
                    b"\0\x3a\0\x05wrong\0\0\0\0"
                })
            }
            _ if is_authenticated || api == API_VERSIONS => {
                write_frame(&mut broker, &request).and_then(|()| read_frame(&mut broker))?
            }
            _ => return Ok(()),
        };

        // The list of supported APIs follows the error code and a length, whose encoding depends on
        // the version.
        if api == API_VERSIONS && response[4..6] == [0, 0] {
            let (length_end, tag_bytes) = if version < 3 { (9, 0) } else { (6, 1) };
            response[length_end] += 2;
            let entry = |api, max_version| {
                [vec![0, api, 0, 0, 0, max_version], vec![0; tag_bytes]].concat()
            };
            response.splice(
                length_end + 1..length_end + 1,
                [entry(SASL_HANDSHAKE, 1), entry(SASL_AUTHENTICATE, 0)].concat(),
            );
        }
        write_frame(&mut client, &response)?;
    }
}

#[test]
fn a_source_and_a_sink_authenticate_over_tls() {
    let owner: BaseProducer = ClientConfig::new()
        .set("test.mock.num.brokers", "1")
        .create()
        .unwrap();
    let mock = owner.client().mock_cluster().unwrap();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let directory = tempfile::tempdir().unwrap();
    let broker = mock.bootstrap_servers();
    let port = proxy.local_addr().unwrap().port();
    mock.create_topic("usage", 1, 1).unwrap();
    #[allow(unsafe_code)]
    // SAFETY: the client is alive and owns a mock cluster, which copies the name. The library has
    // no safe call for this.
    unsafe {
        rd_kafka_mock_broker_set_host_port(
            rd_kafka_handle_mock_cluster(owner.client().native_ptr()),
            1,
            c"127.0.0.1".as_ptr(),
            port.into(),
        );
    }
    write_certificate(directory.path());
    let tls = Arc::new(
        weir_tls::build_server_config(&weir::TlsIdentity {
            certificate_path: directory.path().join("cert.pem"),
            key_path: directory.path().join("key.pem"),
        })
        .unwrap(),
    );
    std::thread::spawn(move || {
        for (client, broker) in proxy
            .incoming()
            .flatten()
            .map_while(|client| Some((client, TcpStream::connect(&broker).ok()?)))
        {
            let client = rustls::StreamOwned::new(
                rustls::ServerConnection::new(tls.clone()).unwrap(),
                client,
            );
            std::thread::spawn(move || run_sasl_proxy(client, broker));
        }
    });
    let keys = |kind: &str| {
        format!(
            "type = 'kafka_{kind}'\nbrokers = '127.0.0.1:{port}'\ntopic = 'usage'\nusername = 'weir'\npassword = '{PASSWORD}'\ntls_ca = '{}/cert.pem'",
            directory.path().display()
        )
    };
    let sink = TestCase::new(
        file_source_spec("in.csv", "k = 'string', v = 'int'", "'out'")
            + "[cells.out]\n"
            + &keys("sink"),
    );
    sink.with_file("in.csv", "k,v\na,1\na,2")
        .run_for_report(&test_options(1, 9))
        .unwrap();
    let [valid, wrong_password, missing_authority] =
        [("", ""), (PASSWORD, "other-pass"), ("tls_ca", "# tls_ca")].map(|(old, new)| {
            TestDaemon::start(summing_source_case(&keys("source").replacen(old, new, 1)))
        });
    wait_for_value(|| valid.get_sums(), "a 3");
    assert!(
        !wait_until_down(&wrong_password, "in", "SASL authentication error: wrong")
            .contains("other-pass")
    );
    wait_until_down(&missing_authority, "in", "certificate verify failed");
}
