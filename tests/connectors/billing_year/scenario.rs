//! Generates the subscriptions, prices and events of the year, from a fixed seed.

use weir::cell::Value;

use crate::live::parse_instant;

pub const CUSTOMER_COUNT: i64 = 1000;
pub const HOUR: i64 = 3_600_000_000;
pub const DAY: i64 = 24 * HOUR;
/// This meter has no price at first.
pub const UNPRICED_METER: &str = "gpu.hour";
const METERS: [&str; 3] = ["api.call", "tokens", UNPRICED_METER];
const EVENTS_PER_DAY: usize = 100;
/// Events older than this may be in a closed period, and can no longer be corrected.
const GRACE_TIME: i64 = 3 * DAY;
/// It is less than the `ttl` of the spec's `dedupe`.
const MAX_DUPLICATE_DELAY: i64 = 6 * DAY;
/// Each zone with its standard offset, rounded to hours.
const TIMEZONES: [(&str, i64); 8] = [
    ("America/Los_Angeles", -8),
    ("America/New_York", -5),
    ("UTC", 0),
    ("Europe/Berlin", 1),
    ("Asia/Kathmandu", 6),
    ("Asia/Tokyo", 9),
    ("Australia/Sydney", 10),
    ("Pacific/Auckland", 12),
];

pub fn format_time(time: i64) -> String {
    Value::Time(time).to_string()
}

fn get_month(time: i64) -> String {
    format_time(time)[.."2026-01".len()].to_owned()
}

#[derive(Clone)]
pub struct Event {
    /// The time at which the event was first sent.
    pub first_arrival: i64,
    pub id: String,
    pub corrects: Option<String>,
    pub time: i64,
    pub customer: String,
    pub meter: &'static str,
    pub units: i64,
}

#[derive(Default)]
pub struct Scenario {
    draw_count: u64,
    event_count: u64,
    /// The events that may still be duplicated.
    recent_events: Vec<Event>,
    cancelled_customers: Vec<String>,
}

impl Scenario {
    /// Returns a pseudorandom number from 0 to `bound`, exclusive.
    pub fn draw_number(&mut self, bound: i64) -> i64 {
        self.draw_count += 1;
        (xxhash_rust::xxh3::xxh3_64(&self.draw_count.to_le_bytes()) % bound as u64) as i64
    }

    fn choose_item<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.draw_number(items.len() as i64) as usize].clone()
    }

    fn generate_id(&mut self) -> String {
        self.event_count += 1;
        format!("e{}", self.event_count)
    }

    /// Returns CSV rows for nine in ten customers. Some subscribe only during the year.
    pub fn generate_subscriptions(&mut self) -> String {
        let mut rows = "c0,2025-01-31T12:00:00Z,UTC,true\n".to_owned();
        for customer in 1..CUSTOMER_COUNT * 9 / 10 {
            let (timezone, offset_hours) = self.choose_item(&TIMEZONES);
            let date = parse_instant("2025-07-01T00:00:00Z") + self.draw_number(300) * DAY;
            // PostgreSQL resolves a repeated wall time differently, so no anchor is at night.
            let since = date + (6 + self.draw_number(17) - offset_hours) * HOUR;
            rows += &format!("c{customer},{},{timezone},true\n", format_time(since));
        }
        rows
    }

    /// Returns a CSV row of the price table.
    pub fn generate_price(&mut self, meter: &str, valid_from: i64) -> String {
        let price = 1000 + self.draw_number(9000);
        let volume_price = price - self.draw_number(900);
        let volume_from = 5000 + self.draw_number(10_000);
        let valid_from = format_time(valid_from);
        format!("{meter},{valid_from},0.{price:06},{volume_from},0.{volume_price:06}\n")
    }

    /// Returns a customer other than `c0` who has not cancelled before.
    pub fn choose_cancellation(&mut self) -> String {
        loop {
            // A customer with recent events is likely to have an open period.
            let index = self.draw_number(self.recent_events.len() as i64) as usize;
            let customer = self.recent_events[index].customer.clone();
            if customer != "c0" && !self.cancelled_customers.contains(&customer) {
                self.cancelled_customers.push(customer.clone());
                return customer;
            }
        }
    }

    /// Returns an event of the subscriber `c0` at `now`, which moves the watermark to `now`.
    pub fn generate_current_event(&mut self, now: i64) -> Event {
        Event {
            first_arrival: now,
            id: self.generate_id(),
            corrects: None,
            time: now,
            customer: "c0".into(),
            meter: METERS[0],
            units: 1,
        }
    }

    /// Returns the events that arrive at `now`, with duplicates and corrections of earlier ones.
    pub fn generate_events(&mut self, now: i64, has_all_prices: bool) -> Vec<Event> {
        self.recent_events
            .retain(|event| now - event.first_arrival <= MAX_DUPLICATE_DELAY);
        let mut events = Vec::new();
        while events.len() < EVENTS_PER_DAY {
            let index = self.draw_number(self.recent_events.len().max(1) as i64) as usize;
            let event = match (self.draw_number(10), self.recent_events.get(index).cloned()) {
                (0, Some(duplicate)) => {
                    events.push(duplicate);
                    continue;
                }
                (1 | 2, Some(earlier)) if self.is_correctable(&earlier, now, has_all_prices) => {
                    self.generate_correction(earlier, now)
                }
                _ => self.generate_usage(now),
            };
            self.recent_events.push(event.clone());
            events.push(event);
        }
        events
    }

    /// Returns whether `event` is certain to be in an open period or invoice.
    fn is_correctable(&self, event: &Event, now: i64, has_all_prices: bool) -> bool {
        event.time > now - GRACE_TIME
            && get_month(event.time) == get_month(now)
            && (has_all_prices || event.meter != UNPRICED_METER)
            && !self.cancelled_customers.contains(&event.customer)
    }

    fn generate_correction(&mut self, earlier: Event, now: i64) -> Event {
        let mut correction = Event {
            first_arrival: now,
            id: self.generate_id(),
            corrects: earlier.corrects.clone().or(Some(earlier.id.clone())),
            ..earlier
        };
        match self.draw_number(4) {
            0 => correction.units = 0,
            1 => correction.meter = METERS[1],
            _ => correction.units = 1 + self.draw_number(10_000),
        }
        correction
    }

    fn generate_usage(&mut self, now: i64) -> Event {
        let max_age_hours = self.choose_item(&[24, 24, 24, 24, 24, 24, 5 * 24, 45 * 24]);
        let customer = match self.cancelled_customers.last().cloned() {
            Some(customer) if self.draw_number(20) == 0 => customer,
            _ => format!("c{}", self.draw_number(CUSTOMER_COUNT)),
        };
        Event {
            first_arrival: now,
            id: self.generate_id(),
            corrects: None,
            // Whole hours often coincide with the edge of a period or a price.
            time: now - (1 + self.draw_number(max_age_hours)) * HOUR,
            customer,
            meter: self.choose_item(&[METERS[0], METERS[0], METERS[0], METERS[1], METERS[2]]),
            units: 1 + self.draw_number(10_000),
        }
    }
}
