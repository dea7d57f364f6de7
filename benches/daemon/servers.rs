//! Starts and queries the servers that are compared: Weir, Redis and PostgreSQL.

use std::io;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::client::{Connection, Protocol};
use crate::encoding::{
    encode_http_request, encode_postgres_query, encode_postgres_startup, encode_redis_command,
};

const NOBODY_UID: u32 = 65_534;

/// A server process that keeps a total for each customer, and syncs it to disk before responding.
pub struct Server {
    pub protocol: Protocol,
    pub port: u16,
    pub process: Child,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = Command::new("kill")
            .args(["-INT", &self.process.id().to_string()])
            .status();
        let _ = self.process.wait();
    }
}

fn find_free_port() -> io::Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Creates the command for a PostgreSQL `program`. Debian installs these programs outside `PATH`,
/// and they do not run as root.
fn create_postgres_command(program: &str, directory: &Path) -> io::Result<Command> {
    let mut executable = None;
    if let Ok(versions) = Path::new("/usr/lib/postgresql").read_dir() {
        executable = versions
            .flatten()
            .map(|version| version.path().join("bin").join(program))
            .max();
    }
    let mut command = Command::new(executable.unwrap_or(PathBuf::from(program)));
    if [0, NOBODY_UID].contains(&directory.metadata()?.uid()) {
        std::os::unix::fs::chown(directory, Some(NOBODY_UID), Some(NOBODY_UID))?;
        command.uid(NOBODY_UID).gid(NOBODY_UID);
    }
    command.current_dir(directory);
    Ok(command)
}

impl Server {
    /// Spawns `command`, and waits up to a minute for the server to respond on `port`.
    fn spawn_and_wait(protocol: Protocol, port: u16, mut command: Command) -> io::Result<Self> {
        let process = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let server = Self {
            protocol,
            port,
            process,
        };
        for _ in 0..6000 {
            if server.connect().is_ok() {
                return Ok(server);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Err(io::Error::other(format!("{protocol:?} did not start")))
    }

    /// Starts Weir with `spec` and `flags`, on any state that `directory` already has.
    pub fn start_weir(directory: &Path, spec: &str, flags: &[&str]) -> io::Result<Self> {
        let port = find_free_port()?;
        std::fs::write(directory.join("meter.toml"), spec)?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
        command
            .current_dir(directory)
            .env("WEIR_TOKEN", "bench")
            .args(["serve", "meter.toml"])
            .args(["--listen", &format!("127.0.0.1:{port}")])
            .args(flags);
        Self::spawn_and_wait(Protocol::Weir, port, command)
    }

    pub fn start_redis(directory: &Path) -> io::Result<Self> {
        let port = find_free_port()?;
        let mut command = Command::new("redis-server");
        command
            .current_dir(directory)
            .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
            .args(["--appendonly", "yes", "--appendfsync", "always"])
            .args(["--save", ""]);
        Self::spawn_and_wait(Protocol::Redis, port, command)
    }

    pub fn start_postgres(directory: &Path) -> io::Result<Self> {
        const CREATE_TABLE: &str = "CREATE TABLE totals (customer text PRIMARY KEY, units bigint) \
                                    WITH (fillfactor = 50)";
        let port = find_free_port()?;
        create_postgres_command("initdb", directory)?
            .args(["--auth=trust", "--username=bench", "--no-locale", "data"])
            .output()?;
        let mut command = create_postgres_command("postgres", directory)?;
        command
            .args(["-D", "data", "-k", ""])
            .args(["-h", "127.0.0.1", "-p", &port.to_string()])
            .args(["-c", "shared_buffers=1GB", "-c", "max_wal_size=8GB"]);
        let server = Self::spawn_and_wait(Protocol::Postgres, port, command)?;
        server
            .connect()?
            .send_request(&encode_postgres_query(CREATE_TABLE))?;
        Ok(server)
    }

    /// Opens a connection, and completes one request on it.
    pub fn connect(&self) -> io::Result<Connection> {
        let mut connection = Connection::open(self.protocol, self.port)?;
        connection.send_request(&match self.protocol {
            Protocol::Weir => encode_http_request("GET", "/readyz"),
            Protocol::Redis => encode_redis_command(&["DBSIZE"]),
            Protocol::Postgres => encode_postgres_startup(),
        })?;
        Ok(connection)
    }

    /// Opens `count` connections that are ready for the requests of `encode_records`.
    pub fn open_load_connections(&self, count: usize) -> io::Result<Vec<Connection>> {
        // `many` upserts its rows in key order, so that concurrent requests cannot deadlock.
        let upsert = "ON CONFLICT (customer) DO UPDATE SET units = totals.units + excluded.units";
        let prepare_statements = encode_postgres_query(&format!(
            "PREPARE one (text, bigint) AS INSERT INTO totals VALUES ($1, $2) {upsert};
             PREPARE many (text[], bigint[]) AS INSERT INTO totals
             SELECT c, sum(u) FROM unnest($1, $2) AS t (c, u) GROUP BY c ORDER BY c {upsert}"
        ));
        let mut connections = Vec::new();
        for _ in 0..count {
            let mut connection = self.connect()?;
            if self.protocol == Protocol::Postgres {
                connection.send_request(&prepare_statements)?;
            }
            connections.push(connection);
        }
        Ok(connections)
    }

    /// Fails unless the units of all customers add up to `expected`.
    pub fn check_total(&self, expected: u64) -> io::Result<()> {
        let actual = self.fetch_total()?;
        if actual != expected {
            let message = format!(
                "the total of {:?} is {actual}, not {expected}",
                self.protocol
            );
            return Err(io::Error::other(message));
        }
        Ok(())
    }

    fn fetch_total(&self) -> io::Result<u64> {
        const REDIS_SCRIPT: &str = "local sum = 0
            for _, key in ipairs(redis.call('KEYS', '*')) do sum = sum + redis.call('GET', key) end
            return sum";
        let request = match self.protocol {
            Protocol::Weir => {
                encode_http_request("POST", "/v1/systems/meter/cells/bill/release?format=csv")
            }
            Protocol::Redis => encode_redis_command(&["EVAL", REDIS_SCRIPT, "0"]),
            Protocol::Postgres => {
                encode_postgres_query("SELECT '<' || sum(units) || '>' FROM totals")
            }
        };
        let response = self.connect()?.send_request(&request)?;
        let response = String::from_utf8_lossy(&response);
        if self.protocol == Protocol::Weir {
            let parse_units = |line: &str| {
                let (_customer, units) = line.strip_prefix('c')?.split_once(',')?;
                units.parse::<u64>().ok()
            };
            return Ok(response.lines().filter_map(parse_units).sum());
        }
        let tokens = response.split(['<', '>', ':', '\r']);
        Ok(tokens.filter_map(|token| token.parse::<u64>().ok()).sum())
    }

    /// Returns the resident set size of the process, in MiB.
    pub fn read_rss_mib(&self) -> io::Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let kib = status.lines().find_map(|line| {
            let value = line.strip_prefix("VmRSS:")?.strip_suffix("kB")?;
            value.trim().parse::<f64>().ok()
        });
        Ok(kib.unwrap_or(0.0) / 1024.0)
    }

    /// Returns the CPU time of all current threads of the process.
    pub fn read_cpu_time(&self) -> io::Result<Duration> {
        let mut total = Duration::ZERO;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.process.id()))?.flatten() {
            if let Ok(stats) = std::fs::read_to_string(thread.path().join("schedstat"))
                && let Some((nanoseconds, _)) = stats.split_once(' ')
            {
                total += Duration::from_nanos(nanoseconds.parse().unwrap_or(0));
            }
        }
        Ok(total)
    }
}

/// Returns the status of Weir's system.
pub fn fetch_status(connection: &mut Connection) -> io::Result<serde_json::Value> {
    let response = connection.send_request(&encode_http_request("GET", "/v1/systems/meter"))?;
    let body_start = response.iter().position(|&byte| byte == b'{').unwrap_or(0);
    Ok(serde_json::from_slice(&response[body_start..])?)
}
