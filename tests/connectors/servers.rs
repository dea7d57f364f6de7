//! Real servers, each with a temporary directory and a free port.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use tempfile::TempDir;

use crate::daemon::wait_until;
use crate::support::{CommandOutput, run_command};

pub const PASSWORD: &str = "s3cret-pass";
const NOBODY: u32 = 65_534;

/// Returns a port below the ephemeral range, so that the port stays free while its server is
/// stopped.
pub fn find_free_port() -> u16 {
    static ALLOCATED_COUNT: AtomicU16 = AtomicU16::new(0);
    let next =
        || 10_000 + (std::process::id() % 100) as u16 * 200 + ALLOCATED_COUNT.fetch_add(1, Relaxed);
    std::iter::repeat_with(next)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

/// Writes `cert.pem` and `key.pem`, for 127.0.0.1.
pub fn write_certificate(directory: &Path) {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(directory.join("cert.pem"), certified.cert.pem()).unwrap();
    std::fs::write(
        directory.join("key.pem"),
        certified.signing_key.serialize_pem(),
    )
    .unwrap();
    std::fs::set_permissions(directory.join("key.pem"), PermissionsExt::from_mode(0o600)).unwrap();
}

fn stop_with_signal(server: &mut Option<Child>, signal: &str) {
    if let Some(mut server) = server.take() {
        Command::new("sh")
            .args(["-c", &format!("kill -{signal} {}", server.id())])
            .status()
            .unwrap();
        server.wait().unwrap();
    }
}

/// PostgreSQL, from the directory of programs that `WEIR_TEST_POSTGRES` names.
pub struct Postgres {
    pub url: String,
    pub directory: TempDir,
    port: u16,
    is_root: bool,
    server: Option<Child>,
}

impl Postgres {
    pub fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let port = find_free_port();
        write_certificate(directory.path());
        std::fs::write(directory.path().join("password"), PASSWORD).unwrap();
        let is_root = directory.path().metadata().unwrap().uid() == 0;
        for file in ["", "key.pem"].into_iter().filter(|_| is_root) {
            chown(directory.path().join(file), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let url = format!("postgres://weir:{PASSWORD}@127.0.0.1:{port}/postgres");
        let mut postgres = Self {
            url,
            directory,
            port,
            is_root,
            server: None,
        };
        let flags = "--no-sync --pgdata=data --username=weir --pwfile=password --auth=password --encoding=UTF8 --locale=C";
        let CommandOutput {
            status,
            stderr: message,
            ..
        } = run_command(postgres.create_command("initdb").args(flags.split(' ')));
        assert_eq!(status, 0, "{message}");
        postgres.start();
        postgres
    }

    /// Returns the command for the program `name`. PostgreSQL refuses to run as root.
    fn create_command(&self, name: &str) -> Command {
        let programs = PathBuf::from(
            std::env::var_os("WEIR_TEST_POSTGRES")
                .expect("WEIR_TEST_POSTGRES must name the directory of the PostgreSQL programs"),
        );
        let mut command = Command::new(programs.join(name));
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(self.directory.path());
        command
    }

    pub fn start(&mut self) {
        let settings = "fsync=off listen_addresses=127.0.0.1 unix_socket_directories= ssl=on ssl_cert_file=../cert.pem ssl_key_file=../key.pem";
        let mut command = self.create_command("postgres");
        command
            .args(["-D", "data", "-p", &self.port.to_string()])
            .args(settings.split(' ').map(|setting| format!("--{setting}")));
        self.server = Some(command.stderr(Stdio::null()).spawn().unwrap());
        wait_until(|| self.try_sql("SELECT 1").is_ok());
    }

    /// Starts a streaming replica on a port of its own.
    pub fn create_replica(&self) -> Self {
        let directory = TempDir::new().unwrap();
        write_certificate(directory.path());
        for file in ["", "key.pem"].into_iter().filter(|_| self.is_root) {
            chown(directory.path().join(file), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let port = find_free_port();
        let url = self.url.replace(&self.port.to_string(), &port.to_string());
        let mut replica = Self {
            url,
            directory,
            port,
            is_root: self.is_root,
            server: None,
        };
        let flags = [
            "--no-sync",
            "--checkpoint=fast",
            "--write-recovery-conf",
            "--pgdata=data",
            "--dbname",
            &self.url,
        ];
        let CommandOutput {
            status,
            stderr: message,
            ..
        } = run_command(replica.create_command("pg_basebackup").args(flags));
        assert_eq!(status, 0, "{message}");
        replica.start();
        replica
    }

    /// Stops this replica once it has caught up with `primary`, so that it lacks all later commits.
    pub fn stop_replicating(&mut self, primary: &Self) {
        let position = primary.sql("SELECT pg_current_wal_flush_lsn()");
        wait_until(|| self.sql(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'")) == "t");
        self.stop();
    }

    /// Crashes this server, and promotes the stopped `replica` at its address.
    pub fn fail_over_to(&mut self, replica: &mut Self) {
        self.stop();
        replica.url = self.url.clone();
        replica.port = self.port;
        replica.start();
        assert_eq!(replica.sql("SELECT pg_promote()"), "t");
    }

    /// Stops the server without a checkpoint, as in a crash.
    pub fn stop(&mut self) {
        stop_with_signal(&mut self.server, "QUIT");
    }

    pub fn try_sql(&self, sql: &str) -> Result<String, String> {
        let CommandOutput {
            status,
            stdout: rows,
            stderr: message,
        } = run_command(Command::new("psql").args([
            "-XAtqF",
            " ",
            "-P",
            "null=null",
            "-c",
            sql,
            &self.url,
        ]));
        if status == 0 {
            Ok(rows.lines().collect::<Vec<_>>().join(" | "))
        } else {
            Err(message)
        }
    }

    /// Returns the rows as `psql` prints them, separated by ` | `.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.try_sql(sql).unwrap()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Mosquitto, which `WEIR_TEST_MOSQUITTO` names. It accepts TLS on `secure_port`.
pub struct Mosquitto {
    pub port: u16,
    pub secure_port: u16,
    pub directory: TempDir,
    server: Option<Child>,
}

impl Mosquitto {
    /// Starts a broker with `extra_settings`. `acl_file rights` restricts the user `weir` to the
    /// topics under `open`.
    pub fn new(extra_settings: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let port = find_free_port();
        let secure_port = find_free_port();
        write_certificate(directory.path());
        let settings = format!(
            "user root\npersistence true\nmax_queued_messages 0\nallow_anonymous true\npassword_file passwords\n{extra_settings}\n\
             listener {secure_port} 127.0.0.1\ncertfile cert.pem\nkeyfile key.pem\nlistener {port} 127.0.0.1\n"
        );
        std::fs::write(directory.path().join("mosquitto.conf"), settings).unwrap();
        std::fs::write(
            directory.path().join("rights"),
            "topic readwrite #\nuser weir\ntopic readwrite open/#\n",
        )
        .unwrap();
        let mut add_user = Command::new("mosquitto_passwd");
        assert_eq!(
            run_command(
                add_user
                    .args(["-c", "-b", "passwords", "weir", PASSWORD])
                    .current_dir(directory.path())
            )
            .status,
            0
        );
        let mut broker = Self {
            port,
            secure_port,
            directory,
            server: None,
        };
        broker.start();
        broker
    }

    pub fn start(&mut self) {
        let mut command = Command::new(
            std::env::var_os("WEIR_TEST_MOSQUITTO").expect("WEIR_TEST_MOSQUITTO names the program"),
        );
        command
            .args(["-c", "mosquitto.conf"])
            .current_dir(self.directory.path())
            .stderr(Stdio::null());
        self.server = Some(command.spawn().unwrap());
        wait_until(|| TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    /// Stops the broker, which saves its sessions first.
    pub fn stop(&mut self) {
        stop_with_signal(&mut self.server, "TERM");
    }

    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args([
            "-h",
            "127.0.0.1",
            "-p",
            &self.port.to_string(),
            "-q",
            "1",
            "-V",
            "5",
        ]);
        command
    }
}

impl Drop for Mosquitto {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Runs a command with `input` on its standard input, and checks that it succeeds.
#[track_caller]
pub fn run_with_stdin(command: &mut Command, input: &str) {
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    std::io::Write::write_all(&mut child.stdin.take().unwrap(), input.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
}
