//! Simulates a year of `specs/usage_billing.toml`, and compares each invoice with the one that
//! PostgreSQL computes from the same events.

mod process;
mod scenario;

use std::fmt::Write;
use std::process::Command;

use process::{ClockedProcess, serve_if_child_process};
use scenario::{DAY, Event, HOUR, Scenario, UNPRICED_METER, format_time};
use serde_json::json;

use super::servers::Postgres;
use crate::daemon::{ApiClient, ApiResponse, JSON_LINES_HEADER, assert_response};
use crate::live::parse_instant;
use crate::support::{TestCase, run_command};

const TEST_NAME: &str = "a_year_of_invoices_equals_the_sql_calculation";
const SYSTEM_PATH: &str = "/v1/systems/billing";
/// The day on which [`UNPRICED_METER`] gets a price.
const RETRY_DAY: i64 = 50;
const KILL_INTERVAL_DAYS: i64 = 30;

fn try_post_events(api: &ApiClient, events: &[Event]) -> Result<ApiResponse, ureq::Error> {
    let mut body = String::new();
    for event in events {
        let mut json = json!({
            "specversion": "1.0", "source": "app", "id": event.id, "time": format_time(event.time),
            "subject": event.customer, "type": event.meter, "data": { "units": event.units },
        });
        if let Some(id) = &event.corrects {
            json["corrects"] = json!(id);
        }
        writeln!(body, "{json}").unwrap();
    }
    let path = format!("{SYSTEM_PATH}/cells/usage/records");
    api.try_call("POST", &path, &[JSON_LINES_HEADER], body.as_bytes())
}

/// Drives the daemon, and logs its input as the CSV files that `expected.sql` reads.
struct Simulation {
    daemon: ClockedProcess,
    case: TestCase,
    scenario: Scenario,
    now: i64,
    position: u64,
    event_log: String,
    command_log: String,
    subscription_log: String,
}

impl Simulation {
    fn start() -> Self {
        let now = parse_instant("2026-01-01T12:00:00Z");
        let mut scenario = Scenario::default();
        let prices = "meter,valid_from,price,volume_from,volume_price\n".to_owned()
            + &scenario.generate_price("api.call", 0)
            + &scenario.generate_price("tokens", 0);
        let case = TestCase::new("")
            .with_file(
                "spec.toml",
                include_str!("../../../specs/usage_billing.toml"),
            )
            .with_file("data/prices.csv", prices);
        let subscriptions = scenario.generate_subscriptions();
        let mut simulation = Self {
            daemon: ClockedProcess::start(TEST_NAME, case.directory.path(), now),
            case,
            scenario,
            now,
            position: 0,
            event_log: String::new(),
            command_log: String::new(),
            subscription_log: String::new(),
        };
        simulation.post_subscriptions(&subscriptions);
        simulation.advance_clock(0);
        simulation
    }

    /// Returns the first two columns of the next log row.
    fn allocate_position(&mut self) -> String {
        self.position += 1;
        format!("{},{}", self.position, format_time(self.now))
    }

    fn log_command(&mut self, kind: &str, subject: &str) {
        let position = self.allocate_position();
        writeln!(self.command_log, "{position},{kind},{subject}").unwrap();
    }

    fn post_subscriptions(&mut self, rows: &str) {
        self.subscription_log += rows;
        let body = format!("customer,since,timezone,active\n{rows}");
        let path = format!("{SYSTEM_PATH}/cells/subscriptions/records");
        let headers = [("Content-Type", "text/csv")];
        let response = self
            .daemon
            .api
            .try_call("POST", &path, &headers, body.as_bytes());
        assert_response(response.unwrap(), 200, &[]);
    }

    fn post_events(&mut self, events: &[Event]) {
        assert_response(try_post_events(&self.daemon.api, events).unwrap(), 200, &[]);
        for event in events {
            let position = self.allocate_position();
            let Event {
                id,
                customer,
                meter,
                units,
                ..
            } = event;
            let corrects = event.corrects.as_deref().unwrap_or_default();
            let time = format_time(event.time);
            writeln!(
                self.event_log,
                "{position},{id},{corrects},{time},{customer},{meter},{units}"
            )
            .unwrap();
        }
    }

    /// Advances the clock, and the watermark with it.
    fn advance_clock(&mut self, duration: i64) {
        self.now += duration;
        self.daemon.set_clock(self.now);
        let event = self.scenario.generate_current_event(self.now);
        self.post_events(&[event]);
    }

    /// Kills the daemon at an arbitrary point of a request with `events`, and restarts it.
    fn kill_during_request(&mut self, events: &[Event]) {
        let api = ApiClient {
            url: self.daemon.api.url.clone(),
        };
        let delay = std::time::Duration::from_millis(self.scenario.draw_number(30) as u64);
        std::thread::scope(|scope| {
            scope.spawn(|| drop(try_post_events(&api, events)));
            std::thread::sleep(delay);
            self.daemon.kill();
        });
        self.daemon = ClockedProcess::start(TEST_NAME, self.case.directory.path(), self.now);
    }

    fn add_price(&mut self, meter: &str, valid_from: i64) {
        let row = self.scenario.generate_price(meter, valid_from);
        let prices = self.case.read_text("data/prices.csv") + &row;
        std::fs::write(self.case.path("prices.tmp"), prices).unwrap();
        std::fs::rename(
            self.case.path("prices.tmp"),
            self.case.path("data/prices.csv"),
        )
        .unwrap();
        self.daemon.api.call_json("POST", "/v1/reload");
    }

    fn cancel_customer(&mut self) {
        let customer = self.scenario.choose_cancellation();
        self.post_subscriptions(&format!("{customer},{},UTC,false\n", format_time(self.now)));
        let path =
            format!("{SYSTEM_PATH}/cells/periods/release?reset=true&where=customer = '{customer}'");
        self.daemon.api.call_json("POST", &path);
        self.log_command("cancel", &customer);
    }

    fn simulate_day(&mut self, day: i64) {
        if day == RETRY_DAY {
            // The rejected events must be stored before their price exists.
            self.daemon
                .api
                .call_json("GET", &format!("{SYSTEM_PATH}/rejected?limit=0"));
            self.add_price(UNPRICED_METER, 0);
            self.daemon
                .api
                .call_json("POST", &format!("{SYSTEM_PATH}/rejected/retry"));
            self.log_command("retry", UNPRICED_METER);
        }
        if day % 45 == 10 {
            self.add_price("api.call", self.now + 2 * DAY + 5 * HOUR);
        }
        let events = self.scenario.generate_events(self.now, day >= RETRY_DAY);
        if day % KILL_INTERVAL_DAYS == 1 {
            self.kill_during_request(&events);
        }
        self.post_events(&events);
        if day % 8 == 0 {
            self.cancel_customer();
        }
    }

    /// Closes all periods, stops the daemon, and returns the directory with the CSV files.
    fn finish(mut self) -> TestCase {
        self.advance_clock(100 * DAY);
        let api = &self.daemon.api;
        assert_eq!(api.call_rows("GET", &format!("{SYSTEM_PATH}/rejected")), "");
        let history = api.call(
            "GET",
            &format!("{SYSTEM_PATH}/cells/history/state?per=month&format=csv"),
        );
        self.daemon.stop();
        self.case
            .with_file("history.csv", history.body)
            .with_file("events.csv", self.event_log)
            .with_file("commands.csv", self.command_log)
            .with_file("subscriptions.csv", self.subscription_log)
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_year_of_invoices_equals_the_sql_calculation() {
    if serve_if_child_process() {
        return;
    }
    let mut simulation = Simulation::start();
    for day in 0..365 {
        if day > 0 {
            simulation.advance_clock(DAY);
        }
        simulation.simulate_day(day);
    }
    let case = simulation
        .finish()
        .with_file("expected.sql", include_str!("expected.sql"));

    let postgres = Postgres::new();
    let mut psql = Command::new("psql");
    psql.args([
        "-Xq",
        "-v",
        "ON_ERROR_STOP=1",
        "-f",
        "expected.sql",
        &postgres.url,
    ]);
    let output = run_command(psql.current_dir(case.directory.path()));
    assert_eq!(output.status, 0, "{}", output.stderr);
    let differences = "SELECT count(*) OVER (), * FROM differences ORDER BY line LIMIT 20";
    assert_eq!(postgres.sql(differences), "");

    for (rows, min_count) in [
        (
            "(SELECT DISTINCT customer FROM billed) customers",
            scenario::CUSTOMER_COUNT,
        ),
        ("expected_periods", 10_000),
        ("expected_invoices", 2000),
        ("period_events WHERE time < window_start", 1000),
        ("period_events WHERE time = window_start", 10),
        ("period_events WHERE arrival > window_end", 500),
        ("events WHERE corrects IS NOT NULL AND units = 0", 200),
        ("cancelled_lines", 40),
        (
            "period_events e JOIN commands c ON subject = customer AND c.position < e.position",
            100,
        ),
    ] {
        let count: i64 = postgres
            .sql(&format!("SELECT count(*) FROM {rows}"))
            .parse()
            .unwrap();
        assert!(
            count >= min_count,
            "the scenario has only {count} rows in {rows}"
        );
    }
}
