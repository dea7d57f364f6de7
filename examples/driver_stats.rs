//! Formula 1 driver statistics as a typed cell.
//!
//!     cargo run --example driver_stats [RESULTS.csv]

use serde::{Deserialize, Serialize};
use weir::{Aggregate, AggregateConfig, Options, Topology};

#[derive(Clone, Serialize, Deserialize)]
struct RaceResult {
    #[serde(rename = "driverId")]
    driver: u32,
    /// `None` if the driver did not finish.
    #[serde(deserialize_with = "deserialize_position")]
    position: Option<usize>,
}

fn deserialize_position<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<usize>, D::Error> {
    match String::deserialize(deserializer)?.as_str() {
        "\\N" | "" => Ok(None),
        digits => digits.parse().map(Some).map_err(serde::de::Error::custom),
    }
}

struct DriverStats;

impl AggregateConfig for DriverStats {
    type Data = RaceResult;
    type Key = u32;
    /// The number of finishes in positions 1, 2 and 3.
    type Result = [u32; 3];

    fn group_by(&self, result: &RaceResult) -> u32 {
        result.driver
    }

    fn initial_value(&self) -> [u32; 3] {
        [0; 3]
    }

    fn aggregate_op(&self, podiums: &mut [u32; 3], result: &RaceResult) {
        if let Some(position @ 1..=3) = result.position {
            podiums[position - 1] += 1;
        }
    }

    fn release_on_end_data(&self) -> bool {
        true
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut topology = Topology::default();
    let results = topology.input::<RaceResult>("results");
    let stats = topology.add("stats", Aggregate::new(DriverStats));
    let (out, releases) = topology.output("out");
    topology.connect(&results, &stats);
    topology.connect(&stats, &out);

    let path = std::env::args()
        .nth(1)
        .unwrap_or("specs/data/f1_results.csv".into());
    let system = topology.start(&Options::default())?;
    system.send(
        &results,
        csv::Reader::from_path(path)?
            .deserialize()
            .collect::<Result<_, _>>()?,
    )?;
    system.finish()?;

    let mut drivers = releases.recv()?.rows;
    drivers.sort_by_key(|&(driver, podiums)| (std::cmp::Reverse(podiums), driver));
    println!("driverId,poles,seconds,thirds");
    for (driver, [first, second, third]) in drivers {
        println!("{driver},{first},{second},{third}");
    }
    Ok(())
}
