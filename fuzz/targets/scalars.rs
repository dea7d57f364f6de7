//! Timestamps, durations and numbers. A parsed value must survive formatting and parsing again.
#![no_main]

use std::sync::LazyLock;

use weir_core::number::{self, PlainNumber};
use weir_core::time::{Duration, EpochUnit, RepeatedHour, TimeFormat, Zone, write_timestamp};
use weir_core::{Type, Value, decimal};

const SMALL_DECIMAL: Type = Type::Decimal {
    precision: 9,
    scale: 3,
};

static ZONES: LazyLock<[Zone; 4]> = LazyLock::new(|| {
    ["Europe/Paris", "America/St_Johns", "Pacific/Apia", "-23:59"].map(|name| name.parse().unwrap())
});

fn check_timestamp_round_trip(text: &[u8], format: &TimeFormat) {
    let Ok(instant) = format.parse(text) else {
        return;
    };
    for zone in ZONES.iter().map(Some).chain([None]) {
        let mut output = Vec::new();
        write_timestamp(&mut output, instant, zone);
        let reparsed = TimeFormat::default().parse(&output);
        assert_eq!(reparsed, Ok(instant), "{}", output.escape_ascii());
    }
}

/// Compares each numeric type with the float parser of the standard library.
fn check_number_round_trip(text: &[u8]) {
    let expected = str::from_utf8(text)
        .ok()
        .and_then(|text| text.parse::<f64>().ok())
        .filter(|value| value.is_finite());
    assert_eq!(
        number::parse(text, Type::Float).ok(),
        expected.map(Value::Float)
    );
    for ty in [
        Type::Int,
        Type::Wide,
        Type::Float,
        SMALL_DECIMAL,
        Type::decimal(18),
        Type::decimal(38),
    ] {
        if let Ok(value) = number::parse(text, ty) {
            assert_eq!(number::parse(value.to_string().as_bytes(), ty), Ok(value));
            assert_eq!(Some(value.to_float()), expected);
        }
    }
}

/// Rounding while parsing must equal rounding afterwards.
fn check_decimal_rounding(text: &[u8]) {
    if let (Ok(precise), Ok(rounded)) = (decimal::parse(text, 20), decimal::parse(text, 2))
        && precise.exact
    {
        let rescaled = decimal::rescale(precise.digits, 20, 2, decimal::Rounding::HalfEven);
        assert_eq!(rescaled, Some(rounded.digits));
    }
}

/// Compares the vectorized parsers with the general one.
fn check_fast_path(text: &[u8]) {
    let padded = [text, &[b'7'; 64]].concat();
    // The length of the preceding spans selects the 8-byte or the 16-byte parser.
    for length in [1, 9] {
        let spans = [0..length, 0..length, 0..length, 0..text.len()].into_iter();
        let integer = PlainNumber::read_all::<false>(&padded, spans.clone(), b'.')
            .last()
            .flatten();
        let plain = PlainNumber::read_all::<true>(&padded, spans, b'.')
            .last()
            .flatten();
        if let Some(value) = integer.and_then(PlainNumber::to_int) {
            assert_eq!(number::parse(text, Type::Int), Ok(Value::Int(value)));
        }
        if let Some(value) = plain.and_then(PlainNumber::to_float) {
            assert_eq!(number::parse(text, Type::Float), Ok(Value::Float(value)));
        }
        if let Some(digits) = plain.and_then(|plain| plain.to_decimal(9, 3)) {
            assert_eq!(
                number::parse(text, SMALL_DECIMAL),
                Ok(Value::Decimal(digits, 3))
            );
        }
    }
}

fn check_duration_round_trip(text: &str) {
    // A zero duration is formatted as the empty string, which does not parse.
    if let Ok(duration) = text.parse::<Duration>()
        && !duration.is_zero()
    {
        assert_eq!(duration.to_string().parse(), Ok(duration));
        assert!(duration.to_approximate_micros() > 0);
        assert!(ZONES[0].add_duration(0, duration) > 0);
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check_number_round_trip(data);
    check_decimal_rounding(data);
    check_fast_path(data);
    let mut format = TimeFormat {
        unit: [None, Some(EpochUnit::S), Some(EpochUnit::Ns)][data.len() % 3],
        zone: ZONES.get(data.len() % 5).cloned(),
        repeated_hour: Some(RepeatedHour::Second),
        pattern: None,
    };
    check_timestamp_round_trip(data, &format);

    let Ok(text) = str::from_utf8(data) else {
        return;
    };
    if let Some((pattern, timestamp)) = text.split_once('|')
        && TimeFormat::check_pattern(pattern).is_ok()
    {
        format.pattern = Some(pattern.into());
        check_timestamp_round_trip(timestamp.as_bytes(), &format);
    }
    check_duration_round_trip(text);
});
