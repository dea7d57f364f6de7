//! Reading and writing a real Oxigraph server, which `WEIR_TEST_OXIGRAPH` names.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use weir_connectors::sparql::Endpoint;
use weir_connectors::sparql::vocabulary::{GRAPH, PREFIXES, get_lexical_form};

use super::{geo, measurements};
use crate::daemon::wait_until;
use crate::support::{OUT, TestCase, assert_mentions};

pub struct TripleStore {
    pub url: String,
    address: String,
    directory: TempDir,
    server: Option<Child>,
    pub flags: &'static [&'static str],
}

impl TripleStore {
    pub fn new() -> Self {
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .to_string();
        let mut store = Self {
            url: format!("http://{address}/sparql"),
            address,
            directory: TempDir::new().unwrap(),
            server: None,
            flags: &[],
        };
        store.start();
        store
    }

    pub fn start(&mut self) {
        let mut command = Command::new(
            std::env::var_os("WEIR_TEST_OXIGRAPH").expect("WEIR_TEST_OXIGRAPH names the program"),
        );
        command
            .args(["serve", "--bind", &self.address, "--location"])
            .arg(self.directory.path())
            .args(self.flags)
            .stderr(Stdio::null());
        self.server = Some(command.spawn().unwrap());
        wait_until(|| TcpStream::connect(&self.address).is_ok());
    }

    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            let _ = server.kill();
            let _ = server.wait();
        }
    }

    pub fn update(&self, update: &str) {
        Endpoint::new(&self.url)
            .unwrap()
            .update(&format!("{PREFIXES} {update}"))
            .unwrap();
    }

    pub fn insert(&self, triples: &str) {
        self.update(&format!(
            "INSERT DATA {{ GRAPH <{GRAPH}> {{ {triples} }} }}"
        ));
    }

    /// Returns the sorted matches in all graphs, with each IRI shortened to its last segment.
    pub fn select(&self, variables: &str, pattern: &str) -> String {
        let query = format!(
            "{PREFIXES} SELECT {variables} {{ {{ GRAPH ?g {{ {pattern} }} }} UNION {{ {pattern} }} }}"
        );
        let shorten_iri = |term| {
            get_lexical_form(term)
                .strip_prefix("http://www.caspervg.net/")
                .and_then(|iri| iri.rsplit(['/', '#']).next())
                .unwrap_or(get_lexical_form(term))
        };
        let rows: Vec<_> = Endpoint::new(&self.url)
            .unwrap()
            .select(&query)
            .unwrap()
            .rows
            .map(Result::unwrap)
            .collect();
        let mut rows: Vec<_> = rows
            .iter()
            .map(|row| {
                row.iter()
                    .map(|(_, term)| shorten_iri(term))
                    .collect::<Vec<_>>()
                    .join(" ")
            })
            .collect();
        rows.sort();
        rows.join(" | ")
    }
}

impl Drop for TripleStore {
    fn drop(&mut self) {
        self.stop();
    }
}

#[test]
#[ignore = "needs Oxigraph"]
fn sparql_source_decodes_solutions_like_file_records() {
    let mut store = TripleStore::new();
    store.update(
        "INSERT DATA { own:a own:n 9007199254740993; own:t 'say \"hi\"\\n'@en. own:b own:n '2' }",
    );
    let create_source_case = |query: &str, fields: &str| {
        let source = format!(
            "[cells.in]\ntype = 'sparql_source'\nendpoint = '{}'\nquery = '''{PREFIXES} {query}'''\n",
            store.url
        );
        TestCase::new(format!(
            "{source}fields = {{ {fields} }}\nroute.Record = 'out'{OUT}"
        ))
    };
    let query = "SELECT ?n ?t { ?s own:n ?n OPTIONAL { ?s own:t ?t } } ORDER BY ?s";
    assert_eq!(
        create_source_case(query, "n = 'int', t = 'string'").summarize_output(),
        "9007199254740993 say \"hi\"\n | 2 null"
    );
    assert_eq!(
        create_source_case("SELECT ?n { ?s own:none ?n }", "n = 'int'").summarize_output(),
        ""
    );
    create_source_case(query, "t = 'int'").assert_fails(&["solution 1", "`t`"]);
    create_source_case(query, "m = 'int'").assert_fails(&["variable", "`m`"]);
    create_source_case("SELECT", "n = 'int'").assert_fails(&["400"]);
    create_source_case("ASK {}", "n = 'int'").assert_fails(&["not the rows of a SELECT"]);
    let mut with_password = create_source_case(query, "n = 'int'");
    with_password.spec = with_password
        .spec
        .replace("http://127", "http://user:secret@127");
    store.stop();
    let message = with_password
        .run_for_rows(&crate::support::test_options(1, 10))
        .unwrap_err();
    assert!(
        message.contains(&store.url) && !message.contains("secret"),
        "{message}"
    );
}

#[test]
#[ignore = "needs Oxigraph"]
fn results_are_stored_with_their_provenance_and_can_be_read_again() {
    let store = TripleStore::new();
    let case = measurements();
    store.insert("own:p geo:lat 1.25; geo:lon 2; mu:uuid 'p'. own:q geo:lat 1.75; geo:long 2. own:r geo:lat 9; geo:lon 9; own:dataset 'x'");
    store.update("INSERT DATA { own:p geo:lat 1.25; geo:lon 2. own:s geo:lat 8; geo:lon 8. GRAPH own:g { own:s own:dataset 1 } }");
    let url = &store.url;
    let name = r#"q"}>\u0022"#;
    let command_line = format!(
        "-s {url} -d {name} -i {url} --write-data-csv=false --write-provenance kmeans -k 1"
    );
    assert_mentions(&geo(&case, &command_line).stderr, &["2 records in, 1 out"]);
    let pattern = "?m own:latitude ?y; own:weight ?w; dct:source ?parent; dct:isPartOf ?a. ?parent dct:isReplacedBy ?a.
        ?a own:aggregation_type ?type; own:num_centroids ?k; dct:isPartOf/dct:title ?title; dct:references ?data";
    assert_eq!(
        store.select("?y ?w ?parent ?type ?k ?title ?data", pattern),
        format!("1.5 2 p KMeansAggregation 1 {name} {url}")
    );
    assert_mentions(
        &geo(&case, &format!("grid -i {url} -Daggregation=none")).stderr,
        &["no aggregation `none`"],
    );
    let id = store.select("?id", "?a own:num_centroids 1; mu:uuid ?id");
    assert_mentions(
        &geo(
            &case,
            &format!("combination -i {url} -Daggregation={id} --input-class weighted"),
        )
        .stdout,
        &["1.5,2.0,2.0,"],
    );
    assert_mentions(
        &geo(&case, &format!("combination -i {url} --input-class plain")).stderr,
        &["2 records in"],
    );
}

#[test]
#[ignore = "needs Oxigraph"]
fn every_slot_is_described_and_references_its_file() {
    let store = TripleStore::new();
    let case = measurements();
    assert_eq!(
        geo(
            &case,
            &format!(
                "-s {} -d d -i in.csv -o out --write-provenance time -d 4",
                store.url
            )
        )
        .status,
        0
    );
    let slots = store.select(
        "(SECONDS(?start) AS ?from) (SECONDS(?end) AS ?to)",
        "?a own:start ?start; own:end ?end",
    );
    assert_eq!(slots, "0 2 | 0 4 | 0 8 | 2 4 | 4 6 | 4 8 | 6 8");
    let file = store.select(
        "?file",
        "?a dct:references ?file; own:start ?start FILTER(SECONDS(?start) = 6)",
    );
    let (id, parent) = store
        .select("?m ?p", "?m dct:isPartOf ?a. ?p dct:isReplacedBy ?a. ?a own:start ?start FILTER(SECONDS(?start) = 6)")
        .split_once(' ')
        .map(|(a, b)| (a.to_owned(), b.to_owned()))
        .unwrap();
    assert_eq!(parent, "c%2Fd");
    let expected = format!(
        "id,source,latitude,longitude,timestamp\n{id},[c/d],-3.0,4.0,2026-05-04T10:00:08Z\n"
    );
    assert_eq!(
        std::fs::read_to_string(file.strip_prefix("file://").unwrap()).unwrap(),
        expected
    );
}
