//! Random records, commands by key, expiry and crashes, against a simple model.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use weir::MemoryPool;
use weir::cell::{
    BuildContext, BuiltCell, CellError, CellKind, Column, Contract, Kind, Output, Port, Prepared,
    Records, Stage, Value,
};

use crate::daemon::{TestDaemon, assert_response, wait_until};
use crate::live::parse_instant;
use crate::support::{TestCase, seeded_config};

const TTL_MINUTES: i64 = 60;
/// Random steps use the customers below this number.
const CUSTOMER_COUNT: u32 = 6;

const SPEC: &str = "
[cells.in]
type = 'http_source'
fields = { crash = 'int', kind = 'string', customer = 'int', meter = 'int', units = 'int' }
route.Record = 'fault'
[cells.fault]
type = 'fail_once'
route.Record = 'control'
[cells.control]
type = 'trigger'
by = ['customer']
release_when = \"kind in ('Release', 'Close')\"
reset_when = \"kind in ('Reset', 'Close')\"
route = { Record = 'usage', AggregationRelease = 'usage', AggregationReset = 'usage' }
[cells.usage]
type = 'aggregate'
group_by = ['customer', 'meter']
select.total = 'sum(units)'
ttl = '60m'
route.AggregationResult = 'meters'
[cells.meters]
type = 'aggregate'
group_by = ['meter']
select.total = 'sum(total)'
";

/// Fails the system the first time that it sees each value of `crash`. As after a kill, the daemon
/// then restores the last checkpoint and replays its log.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct FailOnce {}

static SEEN_CRASH_IDS: Mutex<BTreeSet<i64>> = Mutex::new(BTreeSet::new());
static NEXT_CRASH_ID: AtomicI64 = AtomicI64::new(1);

impl CellKind for FailOnce {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        Some(BuiltCell::stateless(context.input.clone(), Self {}))
    }
}

impl Stage for FailOnce {
    type Output = Infallible;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<Infallible>>, CellError> {
        if let Value::Int(id) = Column::new(&records.columns[0]).get(0)
            && SEEN_CRASH_IDS.lock().unwrap().insert(id)
        {
            return Err(CellError::Data("an injected failure".into()));
        }
        output.pass_records(records);
        Ok(None)
    }
}

fn create_registry() -> weir::Registry {
    let mut registry = weir::registry();
    registry.add("fail_once", Kind::of::<FailOnce>(Contract::TRANSFORM));
    registry
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Command {
    Release,
    Reset,
    /// A release with reset.
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    customer: u32,
    meter: u32,
}

#[derive(Clone, Copy, Debug)]
enum Record {
    Usage(Key, i64),
    Trigger(Command, u32),
}

#[derive(Clone, Copy, Debug)]
enum Condition {
    All,
    Customer(u32),
    Meter(u32),
    EitherKey(Key, Key),
}

impl Condition {
    fn matches(self, key: Key) -> bool {
        match self {
            Self::All => true,
            Self::Customer(customer) => key.customer == customer,
            Self::Meter(meter) => key.meter == meter,
            Self::EitherKey(first, second) => key == first || key == second,
        }
    }

    fn to_parameter(self) -> String {
        let format_key =
            |key: Key| format!("customer = {} and meter = {}", key.customer, key.meter);
        match self {
            Self::All => String::new(),
            Self::Customer(customer) => format!("where=customer = {customer}"),
            Self::Meter(meter) => format!("where=meter = {meter}"),
            Self::EitherKey(first, second) => {
                format!("where={} or {}", format_key(first), format_key(second))
            }
        }
    }
}

#[derive(Clone, Debug)]
enum Step {
    Send(Vec<Record>),
    SendAndCrash(Vec<Record>),
    Execute(Command, Condition),
    AdvanceMinutes(i64),
    Restart,
}

type Totals = BTreeMap<Key, i64>;

#[derive(Default)]
struct Model {
    minute: i64,
    totals: Totals,
    last_minutes: BTreeMap<Key, i64>,
    /// The rows of cumulative releases that count downstream.
    provisional: Totals,
    /// The sums of all releases with reset.
    closed: Totals,
    /// The sum of all units that resets have discarded, with or without a release.
    reset_units: i64,
}

impl Model {
    /// Returns the selected groups.
    fn apply_command(&mut self, command: Command, is_selected: impl Fn(Key) -> bool) -> Totals {
        let mut selected = self.totals.clone();
        selected.retain(|&key, _| is_selected(key));
        self.provisional.retain(|&key, _| !is_selected(key));
        if command == Command::Release {
            self.provisional.extend(&selected);
            return selected;
        }
        for (key, total) in &selected {
            self.totals.remove(key);
            self.reset_units += total;
            if command == Command::Close {
                *self.closed.entry(*key).or_default() += total;
            }
        }
        selected
    }

    fn apply_records(&mut self, records: &[Record]) {
        for &record in records {
            match record {
                Record::Usage(key, units) => {
                    *self.totals.entry(key).or_default() += units;
                    self.last_minutes.insert(key, self.minute);
                }
                Record::Trigger(command, customer) => {
                    self.apply_command(command, |key| key.customer == customer);
                }
            }
        }
    }

    fn advance_clock(&mut self, minutes: i64) {
        self.minute += minutes;
        let is_expired = |key: &&Key| self.minute - self.last_minutes[*key] >= TTL_MINUTES;
        let expired: BTreeSet<_> = self.totals.keys().filter(is_expired).copied().collect();
        self.apply_command(Command::Close, |key| expired.contains(&key));
    }

    fn list_meter_rows(&self) -> Vec<Vec<i64>> {
        let mut sums = BTreeMap::<u32, i64>::new();
        for (key, total) in self.closed.iter().chain(&self.provisional) {
            *sums.entry(key.meter).or_default() += total;
        }
        Vec::from_iter(sums.into_iter().map(|(meter, sum)| vec![meter.into(), sum]))
    }
}

fn list_rows<'a>(totals: impl IntoIterator<Item = (&'a Key, &'a i64)>) -> Vec<Vec<i64>> {
    let to_row = |(key, &total): (&Key, &i64)| vec![key.customer.into(), key.meter.into(), total];
    totals.into_iter().map(to_row).collect()
}

/// Returns the sorted rows of a response. `path` has a query string.
fn fetch_rows(daemon: &TestDaemon, method: &str, path: &str) -> Vec<Vec<i64>> {
    let response = daemon.call(method, &format!("{path}&format=csv"));
    assert_eq!(response.status, 200, "{}", response.body);
    let parse_line = |line: &str| line.split(',').map(|cell| cell.parse().unwrap()).collect();
    let mut rows: Vec<_> = response.body.lines().skip(1).map(parse_line).collect();
    rows.sort();
    rows
}

fn send_records(daemon: &TestDaemon, records: &[Record], crash_id: Option<i64>) {
    let crash = crash_id.map_or(String::new(), |id| id.to_string());
    let mut csv = String::from("crash,kind,customer,meter,units\n");
    for record in records {
        csv += &match record {
            Record::Usage(key, units) => {
                format!("{crash},Usage,{},{},{units}\n", key.customer, key.meter)
            }
            Record::Trigger(command, customer) => format!("{crash},{command:?},{customer},,\n"),
        };
    }
    let headers = [("Content-Type", "text/csv")];
    let response = daemon.try_call("POST", "in/records", &headers, csv.as_bytes());
    assert_response(response.unwrap(), 200, &[]);
}

fn run_step(step: &Step, daemon: &mut TestDaemon, model: &mut Model) {
    match step {
        Step::Send(records) => {
            send_records(daemon, records, None);
            model.apply_records(records);
        }
        Step::SendAndCrash(records) => {
            send_records(daemon, records, Some(NEXT_CRASH_ID.fetch_add(1, SeqCst)));
            model.apply_records(records);
            wait_until(|| daemon.call("GET", "meters/state").status == 200);
        }
        &Step::Execute(command, condition) => {
            let expected = model.apply_command(command, |key| condition.matches(key));
            let parameter = condition.to_parameter();
            if command == Command::Reset {
                daemon.call_json("POST", &format!("usage/reset?{parameter}"));
            } else {
                let reset = command == Command::Close;
                let path = format!("usage/release?reset={reset}&{parameter}");
                assert!(fetch_rows(daemon, "POST", &path) == list_rows(&expected));
            }
        }
        &Step::AdvanceMinutes(minutes) => {
            model.advance_clock(minutes);
            let time = parse_instant("12:00:00") + model.minute * 60_000_000;
            daemon.set_clock(&Value::Time(time).to_string());
        }
        Step::Restart => daemon.restart(),
    }
}

fn assert_matches_model(steps: &[Step], memory_budget: usize) {
    let case = TestCase {
        registry: create_registry,
        ..TestCase::new(SPEC)
    };
    let mut daemon = TestDaemon::start_with(case, |settings, _| {
        settings.watchdog_clock = Arc::new(|| 0);
        settings.options.memory = Arc::new(MemoryPool::new(memory_budget));
    });
    let mut model = Model::default();
    let customers = Vec::from_iter((0..CUSTOMER_COUNT).map(|number| number.to_string()));
    let state_path = format!("usage/state?where=customer in ({})", customers.join(","));
    for (index, step) in steps.iter().enumerate() {
        run_step(step, &mut daemon, &mut model);
        // Without a query, the next records are the first input at the new time.
        if matches!(steps[index..], [Step::AdvanceMinutes(_), Step::Send(_), ..]) {
            continue;
        }
        let expected = model
            .totals
            .iter()
            .filter(|(key, _)| key.customer < CUSTOMER_COUNT);
        assert_eq!(
            fetch_rows(&daemon, "GET", &state_path),
            list_rows(expected),
            "step {index}"
        );
        let meter_rows = fetch_rows(&daemon, "GET", "meters/state?");
        assert_eq!(meter_rows, model.list_meter_rows(), "step {index}");
    }
    assert!(fetch_rows(&daemon, "GET", "usage/state?") == list_rows(&model.totals));

    let mut archived_units = 0;
    for reset in daemon.call_json("GET", "usage/releases")["releases"]
        .as_array()
        .unwrap()
    {
        let rows = fetch_rows(
            &daemon,
            "GET",
            &format!("usage/releases/{}?", reset["release"]),
        );
        archived_units += rows.iter().map(|row| row[2]).sum::<i64>();
    }
    assert_eq!(archived_units, model.reset_units);
}

fn generate_key() -> impl Strategy<Value = Key> {
    (0..CUSTOMER_COUNT, 0..3_u32).prop_map(|(customer, meter)| Key { customer, meter })
}

fn generate_command() -> impl Strategy<Value = Command> {
    prop::sample::select(&[Command::Release, Command::Reset, Command::Close][..])
}

fn generate_records() -> impl Strategy<Value = Vec<Record>> {
    let record = prop_oneof![
        5 => (generate_key(), 1..100_i64).prop_map(|(key, units)| Record::Usage(key, units)),
        1 => (generate_command(), 0..CUSTOMER_COUNT)
            .prop_map(|(command, customer)| Record::Trigger(command, customer)),
    ];
    prop::collection::vec(record, 1..25)
}

/// Only a step that `affects_all_customers` may select the groups of other customers.
fn generate_step(affects_all_customers: bool) -> impl Strategy<Value = Step> {
    let weight = u32::from(affects_all_customers);
    let condition = prop_oneof![
        1 => (0..CUSTOMER_COUNT).prop_map(Condition::Customer),
        1 => (generate_key(), generate_key()).prop_map(|(a, b)| Condition::EitherKey(a, b)),
        weight => (0..3_u32).prop_map(Condition::Meter),
        weight => Just(Condition::All),
    ];
    prop_oneof![
        8 => generate_records().prop_map(Step::Send),
        1 => generate_records().prop_map(Step::SendAndCrash),
        6 => (generate_command(), condition)
            .prop_map(|(command, condition)| Step::Execute(command, condition)),
        5 * weight => (1..5_i64).prop_map(|count| Step::AdvanceMinutes(15 * count)),
        1 => Just(Step::Restart),
    ]
}

proptest! {
    #![proptest_config(seeded_config(8))]

    #[test]
    fn commands_expiry_and_crashes_match_the_model(
        steps in prop::collection::vec(generate_step(true), 1..25),
    ) {
        assert_matches_model(&steps, usize::MAX);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded_config(1) })]

    #[test]
    fn a_spilled_state_matches_the_model(
        steps in prop::collection::vec(generate_step(false), 9),
    ) {
        let create_records = |customers: std::ops::Range<u32>| {
            let to_record = |customer| Record::Usage(Key { customer, meter: customer % 3 }, 1);
            Step::Send(customers.map(to_record).collect())
        };
        // More groups expire at once than one release or the expiry queue holds.
        let steps = [
            &[create_records(0..67_000)],
            &steps[..3],
            &[Step::AdvanceMinutes(30), create_records(0..1000)],
            &steps[3..6],
            &[Step::Restart, Step::AdvanceMinutes(30)],
            &steps[6..],
            &[Step::Execute(Command::Close, Condition::Meter(1)), Step::AdvanceMinutes(30)],
        ];
        assert_matches_model(&steps.concat(), 1);
    }
}
