//! Generates well-typed expressions from templates, in which `{int}` stands for an int expression.

use super::table::{Random, split_dialects};

/// The expressions of one SQL type.
pub struct Category {
    name: &'static str,
    /// Converts a value to one that both systems write in the same way.
    output: &'static str,
    leaves: &'static [&'static str],
    /// Templates that cannot fail, and may be operands of others.
    templates: &'static [&'static str],
}

const TIME_OUTPUT: &str = "to_char({}, 'YYYY-MM-DD HH24:MI:SS.US')";

#[rustfmt::skip]
pub const CATEGORIES: &[Category] = &[
    Category { name: "int", output: "{}", leaves: &["i", "n"], templates: &[
        "{int} + {int} * 2", "{int} - -{int} % 5", "{int} // 4 * 3 <=> {int} / 4 * 3", "{int} & {int} | 3", "{int} # 5",
        "~{int} + 1", "{int} >> 1 + 1", "gcd({int}, {int})", "length({text})", "octet_length({text})", "ascii({text})",
        "strpos({text}, {text})", "regexp_count({text}, '[a-z]')", "{date} - {date}", "width_bucket({decimal}, -100, 900, 7)",
        "extract(dow from {wall})::int4", "extract(isoyear from {instant})::int", "extract(week from {date})::smallint",
        "extract(doy from {instant})::int", "extract(century from {instant})::int", "extract(decade from {wall})::int",
        "quarter({instant}, z) <=> extract(quarter from {instant} at time zone z)::int",
        "hour({instant}, z) <=> extract(hour from {instant} at time zone z)::int",
        "week({instant}, z) <=> extract(week from {instant} at time zone z)::int",
        "dayofweek({instant}) <=> extract(dow from {instant})::int",
        "extract(day from {interval})::int", "extract(hour from {interval})::int", "extract(minutes from {interval})::int",
        "extract(month from {interval})::int", "extract(year from {interval})::int",
    ] },
    Category { name: "decimal", output: "{}", leaves: &["d"], templates: &[
        "{decimal} + {int}", "{int}::numeric(12,2)", "round({int}::numeric / 7, 2)", "round(f::numeric, 1)",
        "div({decimal}, 0.7)", "extract(epoch from {interval})", "extract(second from {interval})",
        "extract(milliseconds from {instant})",
    ] },
    Category { name: "float", output: "{}", leaves: &["f"], templates: &[
        "-n ^ 2", "2 * n ^ 2 ^ 2 - {float}", "cbrt({float})", "tanh({float})", "{int}::float8 / 8",
        "log(2, abs({decimal}) + 1)::double precision",
    ] },
    Category { name: "text", output: "{}", leaves: &["s", "p"], templates: &[
        "{text} || {int} + 1", "concat_ws('-', {text}, null, {int})", "concat_ws(p, {text}, {text})", "md5({text})",
        "sha256({text}) <=> encode(sha256(convert_to({text}, 'UTF8')), 'hex')", "reverse({text})", "repeat({text}, n)",
        "initcap(replace({text}, '日本', ''))", "translate({text}, 'abc', 'X')", "btrim({text}, 'a ')", "left({text}, n)",
        "overlay({text} placing 'XY' from 2 for 3)", "substring({text} for 3)", "substring({text} from '[0-9]+')",
        "substring({text} from '(.)b')", "{text} || E'\\t'", "{text}::char(1) || ''", "to_hex({int}::int8)",
        "j -> 'a' ->> 'b'", "j -> 'a' ->> 1", "j ->> 3", "j ->> -1 || 'x'", "j ->> '0'", "j ->> 'n'", "j #>> '{a,2,b}'",
        "jsonb_typeof({json})", "jsonb_extract_path_text(j, 'a', '1')", "{interval}::text",
        "to_char({instant}, 'YYYY-MM-DD\"T\"HH24:MI:SS.MS TZH:TZM OF')", "to_char({wall}, 'Day Dy DY day Month Mon MON month')",
        "to_char({wall}, 'FMDay, FMDDth FMMonth YY HH12:MI am')", "to_char({date}, 'IYYY-IW-ID Q WW W D DDD J CC Y')",
        "to_char({instant}, 'yyyy-MM-dd hh:mi PM SSSS FF2')",
        "to_char({instant}, 'DD HH24:MI', z) <=> to_char({instant} at time zone z, 'DD HH24:MI')",
        "to_char({decimal}, '9,999.9')", "to_char({decimal}, 'FM999,990.00')", "to_char({decimal}, 'FM$9999.999')",
        "to_char({int}, '000')", "to_char({int}, 'S99')", "to_char(n * 0.25, '9.99')", "to_char(n * 0.25, 'FM9.99')",
        "to_char(n * 0.25, 'FM90.09%')", "to_char(f, '999G990D000')",
    ] },
    Category { name: "json", output: "{}", leaves: &["j"], templates: &[
        "{json} -> 'a'", "j -> n", "j -> p", "j #> '{a,-1}'", "jsonb_build_object('k', {text}, 'n', {int})",
        "to_jsonb({text})",
    ] },
    Category { name: "bool", output: "{}", leaves: &["b"], templates: &[
        "{text} ~ '^[a-z]+$'", "{text} ~* 'b'", "{text} !~ p", "{text} !~* 'H.*d'", "b = s ~ 'a'", "{text} like p escape '!'",
        "{text} not like '%!_%' escape '!'", "{text} ilike 'X#_1\\%' escape '#'", "{text} like '%\\%' escape ''",
        "{text} ~~ 'a%'", "b = s like 'a' || '%'", "{text} similar to '(a|H)%'", "{text} not similar to p", "regexp_like({text}, 'hello', 'i')",
        "{int} = any (array[1, 2, n])", "{int} > all (array[0, n])", "{text} like any (array['a%', '%2'])",
        "{bool} is unknown", "{bool} or not {bool}", "{interval} > {interval}", "{interval} <= '1 day'",
        "{instant} - {instant} between interval '-1 hour' and interval '90 days'", "{instant} < {instant}", "{json} ? 'a'",
    ] },
    Category { name: "instant", output: TIME_OUTPUT, leaves: &["t", "u"], templates: &[
        "{instant} + {interval}", "{instant} - {interval}", "{interval} + {instant}", "{instant} + n * interval '1 month'",
        "{instant} + '36 hours'", "{wall} at time zone z", "{wall} at time zone 'Europe/Paris'", "timezone(z, {wall})",
        "date_trunc('day', {instant}, z)", "date_trunc('month', {instant} at time zone z) at time zone z",
        "date_bin('15 minutes', {instant}, timestamptz '1900-01-01 00:07:00+00')",
        "date_bin(interval '5 days', {instant}, timestamp with time zone '1900-01-01')",
        "time_bucket(interval '2 weeks', {instant}) <=> date_bin('14 days', {instant}, timestamptz '2000-01-03' - interval '140000 days')",
        "make_timestamptz(2026, 3, 29, 2, 30, 1.5, z)", "case when {bool} then {instant} else {instant} end",
        "to_timestamp(to_char({instant}, 'DD Mon YYYY HH12:MI:SS.US AM'), 'DD Mon YYYY HH12:MI:SS.US AM')",
        "to_timestamp(to_char({instant}, 'YYYYMMDDHH24MI') || ' -03:30', 'YYYYMMDDHH24MI TZH:TZM')",
    ] },
    Category { name: "wall", output: TIME_OUTPUT, leaves: &["t at time zone z", "u::timestamp"], templates: &[
        "{instant} at time zone z", "{instant} at time zone 'America/New_York'", "{wall} + {interval}", "{date} + {interval}",
        "date_trunc('week', {wall})", "coalesce({wall}, timestamp '2026-10-25 02:30')", "greatest({wall}, {wall})",
        "make_timestamp(2026, 11, 1, 1, abs(i), 30.25)",
    ] },
    Category { name: "date", output: TIME_OUTPUT, leaves: &["t::date", "date(u)"], templates: &[
        "{wall}::date", "{date} + n", "{date} - 30", "make_date(2024, abs(n) + 1, 29)",
        "to_date(to_char({date}, 'FMDD/FMMM/YYYY'), 'DD/MM/YYYY')", "to_date(to_char({date}, 'YYYY DDD'), 'YYYY DDD')",
        "last_day({instant}) <=> (date_trunc('month', {instant}) + interval '1 month -1 day')::date",
    ] },
    Category { name: "interval", output: "cast({} as text)", leaves: &["v::interval", "t - u"], templates: &[
        "{instant} - {instant}", "{wall} - {wall}", "n * {interval}", "{interval} * 1.5", "{interval} / 4", "-{interval}",
        "{interval} + {interval}", "{interval} - interval '1' hour", "f * interval '1 day'", "d * interval '1 minute'",
        "age({instant}, {instant})", "(n || ' days')::interval", "make_interval(days => n, mins => i)",
        "interval '1 02:03:04' day to second * n", "make_interval(0, n, 1, 0, i, 0, f)", "coalesce({interval}, interval '1 month')",
        "case when {bool} then {interval} when n > 0 then interval '1 year' end",
    ] },
];

/// One expression, as Weir and as PostgreSQL write it.
pub struct Expression {
    pub weir: String,
    pub postgres: String,
}

impl Expression {
    pub fn from_text(text: &str) -> Self {
        let [weir, postgres] = split_dialects(text).map(str::to_owned);
        Self { weir, postgres }
    }

    /// Replaces the first occurrence of `placeholder` by `operand`.
    fn substitute(&mut self, placeholder: &str, operand: &Self) {
        self.weir = self
            .weir
            .replacen(placeholder, &format!("({})", operand.weir), 1);
        self.postgres = self
            .postgres
            .replacen(placeholder, &format!("({})", operand.postgres), 1);
    }
}

/// Fills the placeholders of `template` with expressions that are nested up to `depth` levels.
fn expand_template(template: &str, depth: usize, random: &mut Random) -> Expression {
    let mut expression = Expression::from_text(template);
    for category in CATEGORIES {
        let placeholder = format!("{{{}}}", category.name);
        while expression.weir.contains(&placeholder) {
            let operand = match depth {
                0 => Expression::from_text(random.choose(category.leaves)),
                _ => expand_template(
                    random.choose(category.templates),
                    random.next_below(depth),
                    random,
                ),
            };
            expression.substitute(&placeholder, &operand);
        }
    }
    expression
}

/// Returns one expression for each template, with operands that are nested up to `depth` levels.
pub fn generate_expressions(depth: usize, random: &mut Random) -> Vec<Expression> {
    let mut expressions = Vec::new();
    for category in CATEGORIES {
        for template in category.templates {
            let mut output = Expression::from_text(category.output);
            output.substitute("{}", &expand_template(template, depth, random));
            expressions.push(output);
        }
    }
    expressions
}
