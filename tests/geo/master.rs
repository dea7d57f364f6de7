//! `weir geo master`, against a real store.

use std::process::Child;

use super::measurements;
use super::store::TripleStore;
use crate::daemon::wait_until;
use crate::support::{TestCase, assert_mentions};

struct MasterProcess(Child);

impl MasterProcess {
    fn start(case: &TestCase, store: &TripleStore, lease: &str) -> Self {
        let mut command = case.weir_command(&[
            "geo", "master", &store.url, "--folder", ".", "--poll", "20ms", "--lease", lease,
        ]);
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(case.path("log"))
            .unwrap();
        Self(command.stderr(log).spawn().unwrap())
    }
}

impl Drop for MasterProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Returns the triples of a waiting request, whose dataset is `name`. `properties` override the
/// defaults.
fn format_request(name: &str, properties: &str) -> String {
    let defaults = [
        ("status", "'not_started'"),
        ("aggregation_type", "'GRID'"),
        ("input", "'in.csv'"),
        ("output", "'out'"),
    ];
    let defaults = defaults
        .iter()
        .filter(|(key, _)| !properties.contains(&format!("own:{key} ")));
    let defaults: String = defaults
        .map(|(key, value)| format!("own:{key} {value}; "))
        .collect();
    format!("own:{name} own:dataset '{name}'; {defaults} {properties} .\n")
}

/// Waits until no request is pending, and returns the status of each.
fn wait_for_statuses(store: &TripleStore) -> String {
    wait_until(|| {
        store
            .select(
                "?r",
                "?r own:status ?status FILTER(?status IN ('not_started', 'in_flight'))",
            )
            .is_empty()
    });
    store.select("?r ?status", "?r own:status ?status")
}

#[test]
#[ignore = "needs Oxigraph"]
fn master_stores_the_results_and_status_of_each_request() {
    let store = TripleStore::new();
    let case = measurements();
    let average = "own:aggregation_type 'average'; own:others 'other.csv'; own:amount 2; own:provenance true; own:big_data '0'";
    store.insert(&format_request("mean", average));
    store.update(&format!(
        "INSERT DATA {{ {} {} }}",
        format_request("plain", ""),
        format_request("wrong", "own:grid_size 0")
    ));
    let _master = MasterProcess::start(&case, &store, "1m");
    assert_eq!(
        wait_for_statuses(&store),
        "mean success | plain success | wrong failure"
    );
    assert_eq!(
        store.select("?w ?parent", "?m own:weight ?w; dct:source ?parent"),
        "1 y | 3.5 c%2Fd | 7 a | 7 b | 7 x"
    );
    assert_eq!(
        store.select(
            "?size",
            "?a own:grid_size ?size; dct:isPartOf/mu:uuid 'plain'"
        ),
        "0.0005"
    );
    assert_mentions(
        &store.select("?reason", "?r own:reason ?reason"),
        &["not a size"],
    );
}

#[test]
#[ignore = "needs Oxigraph"]
fn invalid_requests_fail_without_access_outside_the_allowed_directory() {
    let store = TripleStore::new();
    let case = measurements();
    let outside = measurements();
    std::os::unix::fs::symlink(outside.directory.path(), case.path("link")).unwrap();
    let outside_directory = outside.directory.path().display();
    let url = &store.url;
    let invalid_requests = [
        (
            format!("own:input '{outside_directory}/in.csv'"),
            "--folder",
        ),
        ("own:input 'link/in.csv'".into(), "--folder"),
        ("own:input 'l*/in.csv'".into(), "--folder"),
        ("own:output 'link/new'".into(), "--folder"),
        ("own:output 'new/../../new'".into(), "--folder"),
        (
            "own:aggregation_type 'diff'; own:others 'other.csv,link/other.csv'".into(),
            "--folder",
        ),
        (format!("own:input '{url}?other'"), "--endpoint"),
        (
            format!(
                "own:input '{url}'; own:query 'SELECT * {{ FILTER EXISTS {{ SERVICE <{url}> {{ }} }} }}'"
            ),
            "without SERVICE",
        ),
        (
            format!("own:query 'SELECT * {}'", "{".repeat(99)),
            "brackets",
        ),
        ("own:latitude_key '${env.HOME}'".into(), "`${env.HOME}`"),
        ("own:aggregation_type 'master'".into(), "aggregation type"),
        (
            "own:aggregation_type 'kmeans'; own:metric 'far'".into(),
            "euclidean",
        ),
        ("own:grid_size 1, 2".into(), "several values"),
        ("own:abandoned 1, 2, 3, 4, 5".into(), "left unfinished"),
    ];
    let mut triples = format_request("valid", "");
    for (index, (properties, _)) in invalid_requests.iter().enumerate() {
        triples += &format_request(&format!("r{index}"), properties);
    }
    store.insert(&triples);
    let _master = MasterProcess::start(&case, &store, "1m");
    assert_mentions(&wait_for_statuses(&store), &["valid success"]);
    for (index, (_, expected_reason)) in invalid_requests.iter().enumerate() {
        assert_mentions(
            &store.select(
                "?reason",
                &format!("own:r{index} own:status 'failure'; own:reason ?reason"),
            ),
            &[expected_reason],
        );
    }
    assert!(!outside.path("new").exists());
}

#[test]
#[ignore = "needs Oxigraph"]
fn two_masters_run_no_request_twice() {
    let store = TripleStore::new();
    let case = measurements();
    let _masters = [(); 2].map(|()| MasterProcess::start(&case, &store, "5s"));
    store.insert(
        &(0..24)
            .map(|number| format_request(&format!("r{number}"), ""))
            .collect::<String>(),
    );
    assert_eq!(wait_for_statuses(&store).matches("success").count(), 24);
    assert_eq!(
        store.select(
            "(COUNT(?a) AS ?all) (COUNT(DISTINCT ?d) AS ?sets)",
            "?a dct:isPartOf ?d"
        ),
        "24 24"
    );
    assert_eq!(std::fs::read_dir(case.path("out")).unwrap().count(), 24);
}

#[test]
#[ignore = "needs Oxigraph"]
fn master_recovers_expired_claims_and_survives_a_store_restart() {
    let mut store = TripleStore::new();
    let case = measurements();
    store.insert(&format_request("aggr", "own:status 'in_flight'"));
    store.insert(&format_request(
        "dead",
        "own:status 'in_flight'; own:claim 'gone'; own:heartbeat 'gone 7'",
    ));
    let _master = MasterProcess::start(&case, &store, "1s");
    assert_eq!(wait_for_statuses(&store), "aggr success | dead success");
    store.stop();
    wait_until(|| case.read_text("log").contains("trying again"));
    store.start();
    store.insert(&format_request("later", ""));
    assert_eq!(
        wait_for_statuses(&store),
        "aggr success | dead success | later success"
    );
}

#[test]
#[ignore = "needs Oxigraph"]
fn run_with_a_stale_claim_writes_no_description() {
    let store = TripleStore::new();
    store.insert(&format_request(
        "r",
        "own:status 'in_flight'; own:claim 'new'; own:heartbeat 'new'",
    ));
    for (claim, expected) in [("old", "in_flight"), ("new", "success 1")] {
        let sink = format!(
            "[cells.out]\ntype = 'sparql_sink'\nendpoint = '{}'\ndataset = 'd'\naggregation = 'grid'\nproperties.mark = 1\n",
            store.url
        );
        let request = format!("request = ['http://www.caspervg.net/test/property#r', '{claim}']");
        let case = TestCase::new(
            crate::support::file_source_spec("in.csv", "latitude = 'float'", "'out'")
                + &sink
                + &request,
        )
        .with_file("in.csv", super::POINTS);
        case.run_for_report(&crate::support::test_options(1, 10))
            .unwrap();
        assert_eq!(
            store.select(
                "?status ?mark",
                "?r own:status ?status OPTIONAL { ?a own:mark ?mark }"
            ),
            expected
        );
    }
}

#[test]
#[ignore = "needs Oxigraph"]
fn request_with_conflicting_statuses_ends_with_one() {
    for flags in [&[][..], &["--union-default-graph"]] {
        let mut store = TripleStore::new();
        let case = measurements();
        store.stop();
        store.flags = flags;
        store.start();
        store.insert(
            &["again", "both", "taken"]
                .map(|name| format_request(name, ""))
                .concat(),
        );
        store.insert(&format_request(
            "ended",
            "own:status 'in_flight', 'failure'",
        ));
        store.insert(&format_request(
            "left",
            "own:status 'not_started', 'failure'; own:claim 'gone'",
        ));
        store.update("INSERT DATA { own:again own:status 'failure'. own:taken own:status 'in_flight'. GRAPH own:g { own:both own:status 'not_started' } }");
        let _master = MasterProcess::start(&case, &store, "1s");
        wait_for_statuses(&store);
        let statuses = store.select("DISTINCT ?r ?status", "?r own:status ?status");
        assert_eq!(
            statuses,
            "again success | both success | ended failure | left success | taken success"
        );
    }
}
