//! Random decimal expressions, compared with exact rational arithmetic.

use num_bigint::BigInt;
use num_traits::{Signed, Zero};
use proptest::prelude::*;

use crate::support::{TestCase, seeded_config, test_options};

/// The declared scale of each of the fields `c0`, `c1`, …. A field of scale 0 is an int.
const SCALES: [u32; 4] = [0, 0, 2, 6];

/// An exact number. `denominator` is positive.
#[derive(Clone, Debug)]
struct Rational {
    numerator: BigInt,
    denominator: BigInt,
}

impl Rational {
    fn from_decimal(digits: i64, scale: u32) -> Self {
        Self {
            numerator: digits.into(),
            denominator: BigInt::from(10).pow(scale),
        }
    }

    /// Applies `operator`, which is one of `+-*/`. Returns `None` for a division by zero.
    fn apply_operator(self, operator: char, other: Self) -> Option<Self> {
        let Self {
            numerator: a,
            denominator: b,
        } = self;
        let Self {
            numerator: c,
            denominator: d,
        } = other;
        let (numerator, denominator) = match operator {
            '+' => (a * &d + c * &b, b * d),
            '-' => (a * &d - c * &b, b * d),
            '*' => (a * c, b * d),
            _ if c.is_zero() => return None,
            _ => (a * d * c.signum(), b * c.abs()),
        };
        Some(Self {
            numerator,
            denominator,
        })
    }

    fn is_greater_than(&self, other: &Self) -> bool {
        &self.numerator * &other.denominator > &other.numerator * &self.denominator
    }

    /// Returns the digits at `scale`, with ties rounded away from zero.
    fn round_to_scale(&self, scale: u32) -> BigInt {
        let scaled = self.numerator.abs() * BigInt::from(10).pow(scale);
        (scaled * 2 + &self.denominator) / (&self.denominator * 2) * self.numerator.signum()
    }
}

fn format_decimal(digits: &BigInt, scale: u32) -> String {
    let text = format!("{:0>width$}", digits.abs(), width = scale as usize + 1);
    let (integer_part, decimals) = text.split_at(text.len() - scale as usize);
    format!(
        "{}{integer_part}{}{decimals}",
        if digits.is_negative() { "-" } else { "" },
        if scale > 0 { "." } else { "" }
    )
}

#[derive(Clone, Debug)]
enum Term {
    Field(usize),
    Literal {
        digits: i64,
        scale: u32,
    },
    Binary(char, Box<Term>, Box<Term>),
    /// The greater operand.
    Maximum(MaximumSyntax, Box<Term>, Box<Term>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum MaximumSyntax {
    Greatest,
    Case,
}

impl Term {
    /// A divisor goes through `nullif`, so that a zero gives null.
    fn to_sql(&self) -> String {
        match self {
            // Each leaf is a quotient, so that a product of two fields cannot overflow before it
            // is divided.
            Self::Field(index) => format!("(c{index} / 1)"),
            Self::Literal { digits, scale } => {
                format!("({})", format_decimal(&(*digits).into(), *scale))
            }
            Self::Binary('/', left, right) => {
                format!("({} / nullif({}, 0.0))", left.to_sql(), right.to_sql())
            }
            Self::Binary(operator, left, right) => {
                format!("({} {operator} {})", left.to_sql(), right.to_sql())
            }
            Self::Maximum(MaximumSyntax::Greatest, left, right) => {
                format!("greatest({}, {})", left.to_sql(), right.to_sql())
            }
            Self::Maximum(MaximumSyntax::Case, left, right) => {
                format!(
                    "case when {0} * 1.0 > {1} * 1.0 then {0} else {1} end",
                    left.to_sql(),
                    right.to_sql()
                )
            }
        }
    }

    fn evaluate_row(&self, row: &[i64]) -> Option<Rational> {
        match self {
            Self::Field(index) => Some(Rational::from_decimal(row[*index], SCALES[*index])),
            Self::Literal { digits, scale } => Some(Rational::from_decimal(*digits, *scale)),
            Self::Binary(operator, left, right) => left
                .evaluate_row(row)?
                .apply_operator(*operator, right.evaluate_row(row)?),
            Self::Maximum(syntax, left, right) => {
                match (left.evaluate_row(row), right.evaluate_row(row)) {
                    (Some(left), Some(right)) if left.is_greater_than(&right) => Some(left),
                    // `greatest` ignores a null, whereas `case` takes its `else` branch.
                    (left, None) if *syntax == MaximumSyntax::Greatest => left,
                    (_, right) => right,
                }
            }
        }
    }
}

fn generate_term() -> impl Strategy<Value = Term> {
    let literal =
        (-999..9999_i64, 1..6_u32).prop_map(|(digits, scale)| Term::Literal { digits, scale });
    let leaf = prop_oneof![2 => (0..SCALES.len()).prop_map(Term::Field), 1 => literal];
    leaf.prop_recursive(4, 16, 2, |term| {
        let operator = prop::sample::select(vec!['+', '-', '*', '*', '/', '/', '/']);
        let syntax = prop::sample::select(vec![MaximumSyntax::Greatest, MaximumSyntax::Case]);
        let binary = (operator, term.clone(), term.clone())
            .prop_map(|(operator, left, right)| Term::Binary(operator, left.into(), right.into()));
        let maximum = (syntax, term.clone(), term)
            .prop_map(|(syntax, left, right)| Term::Maximum(syntax, left.into(), right.into()));
        prop_oneof![6 => binary, 1 => maximum]
    })
}

/// Generates the digits of each field of a row. Small values make zeros and ties likely.
fn generate_row() -> impl Strategy<Value = [i64; 4]> {
    prop::array::uniform4(prop_oneof![
        -9..9_i64,
        -999_999_999_999..999_999_999_999_i64
    ])
}

fn format_csv(rows: &[[i64; 4]]) -> String {
    let mut csv = "c0,c1,c2,c3\n".to_owned();
    for row in rows {
        let values: Vec<_> = row
            .iter()
            .zip(SCALES)
            .map(|(&digits, scale)| format_decimal(&digits.into(), scale))
            .collect();
        csv += &(values.join(",") + "\n");
    }
    csv
}

/// Returns the JSON Lines output of `term`, rounded to `places`, for `rows`.
fn compute_expected_output(term: &Term, places: u32, rows: &[[i64; 4]]) -> String {
    let mut output = String::new();
    for row in rows {
        let value = match term
            .evaluate_row(row)
            .map(|value| value.round_to_scale(places))
        {
            None => "null".to_owned(),
            // The result overflows, so the record is rejected.
            Some(digits) if digits.abs() >= BigInt::from(10).pow(38) => continue,
            Some(digits) => format_decimal(&digits, places),
        };
        output += &format!("{{\"x\":{value}}}\n");
    }
    output
}

proptest! {
    #![proptest_config(seeded_config(200))]

    #[test]
    fn a_rounded_expression_equals_the_rounded_rational(
        term in generate_term(),
        places in 0..=18_u32,
        rows in prop::collection::vec(generate_row(), 1..12),
    ) {
        let fields = "c0 = 'int', c1 = 'int', c2 = 'decimal(12,2)', c3 = 'decimal(12,6)'";
        let keys = format!("keep = []\nset.x = 'round({} / 1.0, {places})'", term.to_sql());
        let case = TestCase::through_cell_with_rejects(fields, &format_csv(&rows), "map", &keys);
        case.run_for_report(&test_options(1, 5)).unwrap();
        let expected = compute_expected_output(&term, places, &rows);
        prop_assert_eq!(case.read_text("out.jsonl"), expected, "{}", keys);
    }
}
