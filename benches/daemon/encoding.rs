//! Encodes requests in the wire protocol of each server.

use crate::client::{Protocol, Request};
use crate::workload::{UsageRecord, sum_units};

/// Encodes the request that adds `records` to the totals. Only Weir is sent their timestamps.
pub fn encode_records(protocol: Protocol, records: &[UsageRecord]) -> Request {
    let bytes = match (protocol, records) {
        (Protocol::Weir, _) => encode_ingest_request(records, ""),
        (Protocol::Redis, _) => {
            let mut pipeline = Vec::new();
            for record in records {
                let key = format!("c{}", record.customer);
                pipeline.extend(encode_redis_command(&[
                    "INCRBY",
                    &key,
                    &record.units.to_string(),
                ]));
            }
            pipeline
        }
        (
            Protocol::Postgres,
            [
                UsageRecord {
                    customer, units, ..
                },
            ],
        ) => encode_postgres_query(&format!("EXECUTE one('c{customer}', {units})")),
        (Protocol::Postgres, _) => {
            let join_values = |format_value: fn(&UsageRecord) -> String| {
                records
                    .iter()
                    .map(format_value)
                    .collect::<Vec<_>>()
                    .join(",")
            };
            let customers = join_values(|record| format!("c{}", record.customer));
            let units = join_values(|record| record.units.to_string());
            encode_postgres_query(&format!("EXECUTE many('{{{customers}}}', '{{{units}}}')"))
        }
    };
    Request {
        bytes,
        reply_count: if protocol == Protocol::Redis {
            records.len()
        } else {
            1
        },
        units: sum_units(records),
    }
}

/// Encodes an HTTP request without a body.
pub fn encode_http_request(method: &str, path: &str) -> Vec<u8> {
    encode_http_message(method, path, "", "")
}

/// Encodes the HTTP request that posts `records` to Weir as JSON Lines. Each of `extra_headers`
/// ends with CRLF.
pub fn encode_ingest_request(records: &[UsageRecord], extra_headers: &str) -> Vec<u8> {
    let body: String = records
        .iter()
        .map(|record| record.to_json() + "\n")
        .collect();
    let headers = format!("Content-Type: application/x-ndjson\r\n{extra_headers}");
    encode_http_message(
        "POST",
        "/v1/systems/meter/cells/usage/records",
        &headers,
        &body,
    )
}

fn encode_http_message(method: &str, path: &str, headers: &str, body: &str) -> Vec<u8> {
    let message = format!(
        "{method} {path} HTTP/1.1\r\nHost: weir\r\nAuthorization: Bearer bench\r\n\
         {headers}Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    message.into_bytes()
}

pub fn encode_redis_command(arguments: &[&str]) -> Vec<u8> {
    let mut command = format!("*{}\r\n", arguments.len());
    for argument in arguments {
        command += &format!("${}\r\n{argument}\r\n", argument.len());
    }
    command.into_bytes()
}

/// Encodes the startup message for protocol version 3.0.
pub fn encode_postgres_startup() -> Vec<u8> {
    encode_postgres_message(b"", b"\0\x03\0\0user\0bench\0database\0postgres\0\0")
}

pub fn encode_postgres_query(sql: &str) -> Vec<u8> {
    encode_postgres_message(b"Q", &[sql.as_bytes(), b"\0"].concat())
}

fn encode_postgres_message(tag: &[u8], body: &[u8]) -> Vec<u8> {
    [tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}
