//! What to use instead of the functions of other SQL dialects that Weir does not have.

/// Returns the hint for the unsupported function with the lowercase `name`.
pub(in crate::expr) fn find_alternative(name: &str) -> Option<&'static str> {
    Some(match name {
        "now" | "today" | "current_date" | "current_time" | "current_timestamp" | "localtime"
        | "localtimestamp" | "clock_timestamp" | "getdate" => {
            "results depend only on the data; use a timestamp field, or pass the time as a parameter of the spec"
        }
        "random" | "rand" | "uuid" | "gen_random_uuid" => {
            "results depend only on the data; derive a value from a field, as in `md5(id)`"
        }
        "hash" | "hashtext" | "sha1" | "sha224" | "sha384" | "sha512" | "digest" | "encode"
        | "hex" => {
            "use `md5(text)` or `sha256(text)`, which return hexadecimal text, or `to_hex(n)`"
        }
        "format" | "printf" => "use `concat`, `concat_ws`, `lpad`, or `to_char(x, 'FM990.00')`",
        "date_format" | "format_date" | "format_timestamp" => {
            "use `to_char(ts, 'YYYY-MM-DD')` or `strftime(ts, '%Y-%m-%d')`"
        }
        "datediff" | "timestampdiff" => {
            "`date_diff('day', start, end)` counts complete units; apply `date_trunc` to both arguments to count boundaries"
        }
        "dateadd" | "timestampadd" | "add_months" | "to_years" | "to_months" | "to_weeks"
        | "to_days" | "to_hours" | "to_minutes" | "to_seconds" | "to_milliseconds"
        | "to_microseconds" => "multiply an interval, as in `ts + n * interval '1 day'`",
        "justify_days" | "justify_hours" | "justify_interval" => {
            "use `epoch(interval)` for the length in seconds"
        }
        "from_unixtime" | "unix_timestamp" | "epoch_ns" => {
            "use `to_timestamp(n, 'ms')` to read a number, and `epoch`, `epoch_ms` or `epoch_us` to get one"
        }
        "millisecond" | "microsecond" | "century" | "decade" | "millennium" | "yearweek" => {
            "use `date_part('part', ts)`, or `to_char(ts, 'IYYY-IW')`"
        }
        "make_time" => {
            "there is no time-of-day type; use `make_timestamp`, or `to_char(ts, 'HH24:MI:SS')`"
        }
        "convert_timezone" | "convert_tz" => "use `ts at time zone 'Europe/Paris'`",
        "try_strptime" => {
            "use `try_cast(text as timestamp)`, or guard `strptime` with `case` and `~`"
        }
        "to_number" => "use `cast(replace(text, ',', '') as decimal(18,2))`",
        "try" => "use `try_cast`, or `nullif(divisor, 0)`",
        "split"
        | "string_split"
        | "str_split"
        | "string_to_array"
        | "regexp_split_to_array"
        | "split_index" => "there is no array type; use `split_part(text, ',', n)`",
        "regexp_match" | "regexp_extract_all" => "use `regexp_extract(text, 'pattern', group)`",
        "array_length" | "cardinality" | "list_contains" | "array_contains" | "list_extract" => {
            "arrays are JSON; use `json_array_length(j)`, `j ? 'text'` or `j -> 0`"
        }
        "unnest" | "json_each" | "json_array_elements" | "jsonb_array_elements" | "explode" => {
            "an `unnest` cell sends one record for each element of an array"
        }
        "json_value"
        | "json_query"
        | "jsonb_path_query"
        | "jsonb_path_query_first"
        | "get_json_object" => {
            "use `json_extract(j, '$.a.b')` or `json_extract_string(j, '$.a.b')`"
        }
        "json_type" => "use `json_typeof(j)`",
        "json_exists" | "json_contains" | "json_keys" => {
            "use `j ? 'key'`, or compare `j ->> 'key'`"
        }
        "isnan" | "isinf" | "isfinite" => "floats are always finite, so no test is needed",
        "isnull" | "nvl2" | "decode" => "use `x is null`, `coalesce` or `case`",
        "all" => "join the conditions with `and`, as in `x like 'a%' and x like '%z'`",
        "xor" => "use `a # b` for ints, and `a <> b` for conditions",
        "locate" | "charindex" => "use `strpos(text, part)`",
        "lag" | "row_number" => "a `running` cell has `lag(x)` and `row_number()`",
        "lead" => "use `lag(x)` in a `running` cell, which pairs each record with the previous one",
        "rank" | "dense_rank" | "ntile" => {
            "on an aggregate, use `top`, or `order_by` with `limit`, `limit_by` and `with_ties`"
        }
        "first_value" | "last_value" => "use the aggregate functions `first` and `last`",
        "product" | "geomean" => "in an aggregate, use `exp(sum(ln(x)))` or `exp(avg(ln(x)))`",
        "histogram" => "group by `width_bucket(x, low, high, count)`, and use `count(*)`",
        _ => return None,
    })
}
