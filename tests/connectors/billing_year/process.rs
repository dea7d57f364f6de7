//! A daemon that has an injected clock and can be killed. It is a second process of the test
//! binary, which reads the time from its standard input.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use weir::daemon::Settings;
use weir::{Access, Options, Server, Tokens};

use crate::daemon::{ApiClient, TOKEN};

/// The initial time of the child process, in microseconds since 1970.
const CLOCK_VARIABLE: &str = "WEIR_TEST_CLOCK";
/// Precedes each reply of the child process, to distinguish it from the test harness's output.
const REPLY_PREFIX: &str = "daemon reply: ";

/// In the child process, serves `spec.toml` until standard input ends, and returns true.
pub fn serve_if_child_process() -> bool {
    let Ok(initial_time) = std::env::var(CLOCK_VARIABLE) else {
        return false;
    };
    let clock = Arc::new(AtomicI64::new(initial_time.parse().unwrap()));
    let shared_clock = clock.clone();
    let settings = Settings {
        specs: vec!["spec.toml".into()],
        options: Options {
            workers: 2,
            clock: Arc::new(move || shared_clock.load(SeqCst)),
            ..Options::default()
        },
        checkpoint_every: Duration::from_secs(2),
        ..Settings::default()
    };
    let access = Access {
        listen: "127.0.0.1:0".into(),
        tokens: Tokens {
            admin: Some(TOKEN.into()),
            ..Tokens::default()
        },
        ..Access::default()
    };
    let server = Server::bind(settings, access, &weir::registry()).unwrap();
    server.start(&[]).unwrap();
    println!("{REPLY_PREFIX}{}", server.url());
    for line in std::io::stdin().lines() {
        clock.store(line.unwrap().parse().unwrap(), SeqCst);
        println!("{REPLY_PREFIX}");
    }
    server.stop().unwrap();
    true
}

/// Dropping it kills the daemon.
pub struct ClockedProcess {
    pub api: ApiClient,
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl ClockedProcess {
    /// Runs the current test again in `directory`. It must first call [`serve_if_child_process`].
    pub fn start(test_name: &str, directory: &Path, now: i64) -> Self {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args([test_name, "--include-ignored", "--nocapture"])
            .env(CLOCK_VARIABLE, now.to_string())
            .current_dir(directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut process = Self {
            api: ApiClient { url: String::new() },
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child,
        };
        process.api.url = process.read_reply();
        process
    }

    fn read_reply(&mut self) -> String {
        let mut lines = (&mut self.stdout).lines().map(Result::unwrap);
        let reply = lines.find_map(|line| Some(line.split_once(REPLY_PREFIX)?.1.to_owned()));
        reply.expect("the daemon has exited")
    }

    pub fn set_clock(&mut self, now: i64) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{now}").unwrap();
        self.read_reply();
    }

    /// Sends SIGKILL, and waits for the exit.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Shuts the daemon down, which flushes its sinks.
    pub fn stop(mut self) {
        drop(self.child.stdin.take());
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for ClockedProcess {
    fn drop(&mut self) {
        self.kill();
    }
}
