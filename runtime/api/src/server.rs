//! Starts and stops a daemon together with its HTTP server.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use actix_web::dev::ServerHandle;
use actix_web::{App, HttpServer, web};
use rustls::ServerConfig;
use weir_core::Registry;
use weir_daemon::{Daemon, Incompatibility, Settings, SystemError};
use weir_store::StoreError;

use crate::auth::Tokens;
use crate::cors::CorsPolicy;
use crate::state::{ApiState, DEFAULT_MAX_BODY_BYTES};
use crate::{console, router};

/// The file in the state directory that holds the generated admin token.
pub const TOKEN_FILE: &str = "token";
/// The file in the state directory that holds the URL of the daemon while the daemon is running.
pub const ADDRESS_FILE: &str = "address";
/// The default listen address.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:9347";

/// Clients reuse idle connections for longer than actix's default, and would write to closed ones.
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(75);
const SHUTDOWN_TIMEOUT_SECONDS: u64 = 2;

/// The network and authentication settings of a [`Server`].
#[derive(Clone)]
pub struct Access {
    /// The address to listen on. Port 0 selects a free port.
    pub listen: String,
    /// The bearer tokens.
    pub tokens: Tokens,
    /// Enables TLS with this certificate chain and private key.
    pub tls: Option<weir_tls::Identity>,
    /// The maximum size of a request body, in bytes.
    pub max_body: usize,
    /// The origins of the browser pages that may call the API, such as `https://app.example.com`,
    /// or `*` for all.
    pub cors_origins: Vec<String>,
}

impl Default for Access {
    fn default() -> Self {
        Self {
            listen: DEFAULT_ADDRESS.into(),
            tokens: Tokens::default(),
            tls: None,
            max_body: DEFAULT_MAX_BODY_BYTES,
            cors_origins: Vec::new(),
        }
    }
}

/// A daemon with its HTTP API.
///
/// ```no_run
/// # use weir_api::{Access, Server};
/// # use weir_daemon::Settings;
/// # let registry = weir_core::Registry::default();
/// let settings = Settings {
///     specs: vec!["specs/usage_billing.toml".into()],
///     ..Settings::default()
/// };
/// let server = Server::bind(settings, Access::default(), &registry)?;
/// server.start(&[])?;
/// println!("listening on {}", server.url());
/// server.stop()?;
/// # Ok::<(), weir_daemon::SystemError>(())
/// ```
pub struct Server {
    state: web::Data<ApiState>,
    url: String,
    http: HttpThread,
}

impl Server {
    /// Checks the specs, locks the state directory and starts listening. Only the public routes,
    /// such as `/healthz`, succeed before [`Server::start`] returns.
    ///
    /// # Errors
    ///
    /// Fails if a spec, a token, an origin or a TLS file is invalid, if the store cannot be opened or another
    /// daemon has locked it, or if `access.listen` cannot be bound.
    pub fn bind(
        settings: Settings,
        access: Access,
        registry: &Registry,
    ) -> Result<Self, SystemError> {
        let tls_config = access
            .tls
            .as_ref()
            .map(weir_tls::build_server_config)
            .transpose()
            .map_err(|error| Incompatibility::InvalidAccess {
                reason: error.to_string(),
            })?;
        let cors = CorsPolicy::new(&access.cors_origins)?;
        // One core is left for the supervisors.
        let worker_count = settings.options.workers.saturating_sub(1).max(1);
        let daemon = Daemon::open(settings, registry)?;
        let state_directory = daemon.store().directory();
        let tokens = access.tokens.resolve(&state_directory.join(TOKEN_FILE))?;

        let to_listen_error = |error: io::Error| SystemError::Listen {
            address: access.listen.to_string(),
            source: error,
        };
        let listener = TcpListener::bind(&access.listen).map_err(to_listen_error)?;
        // The kernel closes a connection whose client accepts no data. Actix has no write timeout.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&listener)
            .set_tcp_user_timeout(Some(crate::request::IDLE_TIMEOUT))
            .map_err(to_listen_error)?;
        let address = listener.local_addr().map_err(to_listen_error)?;
        if tls_config.is_none() && !address.ip().is_loopback() {
            tracing::warn!(
                "tokens and records cross the network in the clear; set `tls_cert` and `tls_key`"
            );
        }
        let scheme = if tls_config.is_some() {
            "https"
        } else {
            "http"
        };
        let client_url = format!("{scheme}://{}\n", to_client_address(address));
        std::fs::write(state_directory.join(ADDRESS_FILE), client_url).map_err(StoreError::from)?;

        let state = web::Data::new(ApiState::new(daemon, tokens, cors, access.max_body));
        let http = HttpThread::spawn(state.clone(), listener, tls_config, worker_count)
            .map_err(to_listen_error)?;
        Ok(Self {
            state,
            url: format!("{scheme}://{address}"),
            http,
        })
    }

    /// Returns the base URL, such as `http://127.0.0.1:9347`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns the daemon that the routes call.
    pub fn daemon(&self) -> &Daemon {
        &self.state.daemon
    }

    /// Starts the systems, and blocks until they are running. `discards` names the cells or
    /// systems whose saved state may be dropped if it is incompatible with the specs.
    ///
    /// # Errors
    ///
    /// Fails if a system cannot start, or has incompatible state that `discards` does not name.
    pub fn start(&self, discards: &[String]) -> Result<(), SystemError> {
        self.daemon()
            .reload(discards, false, None)?
            .map_err(SystemError::Request)?;
        self.state.set_ready(true);
        Ok(())
    }

    /// Completes the requests in flight, takes a final checkpoint, and flushes the sinks as far as
    /// their destinations allow.
    ///
    /// # Errors
    ///
    /// Fails if a system has failed or cannot commit its final checkpoint. Acknowledged records are
    /// still in the ingest log, and the next start replays them.
    pub fn stop(self) -> Result<(), SystemError> {
        let daemon = &self.state.daemon;
        self.state.set_ready(false);
        daemon.prepare_to_stop();
        self.http.stop_gracefully();
        // Another program may bind the port next, and clients must not send it the token.
        let _ = std::fs::remove_file(daemon.store().directory().join(ADDRESS_FILE));
        daemon.stop()
    }
}

/// Returns the address at which a client on this machine reaches `listen_address`.
fn to_client_address(listen_address: SocketAddr) -> SocketAddr {
    if listen_address.ip().is_unspecified() {
        SocketAddr::new(Ipv4Addr::LOCALHOST.into(), listen_address.port())
    } else {
        listen_address
    }
}

/// The thread that runs the actix-web server.
struct HttpThread {
    server: ServerHandle,
    thread: JoinHandle<io::Result<()>>,
}

impl HttpThread {
    fn spawn(
        state: web::Data<ApiState>,
        listener: TcpListener,
        tls_config: Option<ServerConfig>,
        worker_count: usize,
    ) -> io::Result<Self> {
        let (handle_sender, handle_receiver) = mpsc::channel();
        let build_app = move || {
            App::new()
                .app_data(state.clone())
                .configure(router::register_routes)
                .configure(console::register_routes)
        };
        let run_server = move || {
            actix_web::rt::System::new().block_on(async move {
                let server = HttpServer::new(build_app)
                    .workers(worker_count)
                    .keep_alive(KEEP_ALIVE_TIMEOUT)
                    .tcp_nodelay(true)
                    .disable_signals()
                    .shutdown_timeout(SHUTDOWN_TIMEOUT_SECONDS);
                let server = match tls_config {
                    Some(config) => server.listen_rustls_0_23(listener, config)?.run(),
                    None => server.listen(listener)?.run(),
                };
                let _ = handle_sender.send(server.handle());
                server.await
            })
        };
        let thread = thread::Builder::new()
            .name("weir-http".into())
            .spawn(run_server)?;
        let server = handle_receiver
            .recv()
            .map_err(|_| io::Error::other("the HTTP server did not start"))?;
        Ok(Self { server, thread })
    }

    fn stop_gracefully(self) {
        // `stop` sends the command immediately. Joining the thread replaces awaiting the future.
        drop(self.server.stop(true));
        let _ = self.thread.join();
    }
}
