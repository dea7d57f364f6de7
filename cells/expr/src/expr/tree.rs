//! The type-checked expression tree. The `build` module has the constructors of inner nodes.

use std::sync::Arc;

use hashbrown::HashSet;

use super::fraction::{Conversion, Fraction};
use super::kernel::Kernel;
use super::operator::{
    Arithmetic, CaseSensitivity, CastMode, Comparison, Extremum, LogicalOperator,
};
use crate::error::ConfigError;
use crate::field::Type;
use crate::quote::quote_text;
use crate::value::{Scalar, Value};

/// The maximum number of nodes that one evaluation visits.
pub(super) const MAX_NODE_COUNT: usize = 50_000;
/// The maximum depth of a tree, which bounds the recursion of compiling and evaluating it.
pub(super) const MAX_DEPTH: usize = 256;
/// A field whose expression has at most this many nodes is evaluated again, exactly, where a later
/// field uses it.
const MAX_INLINED_NODES: usize = 64;

pub(super) fn create_size_limit_error() -> ConfigError {
    ConfigError::new("the expression is too long or nested too deeply")
        .with_hint("split it over several fields of a `map`")
}

/// An expression whose names are resolved and whose types are checked. Cloning is cheap.
#[derive(Clone)]
pub struct Expr {
    pub(super) node: Arc<Node>,
    ty: Type,
    /// The number of nodes that an evaluation visits. A shared node counts once for each use.
    pub(super) node_count: usize,
    pub(super) depth: usize,
    /// Whether this is a decimal whose exact value may have more places than its type, as that of
    /// a quotient does. Arithmetic, comparisons, rounding and casts use the exact value.
    pub(super) is_fraction: bool,
    /// For a float that results from dividing ints: the same expression as a decimal, which is
    /// used in arithmetic with a decimal.
    exact_form: Option<Arc<Expr>>,
    /// If this expression replaces the name of an earlier field: the column of its rounded results.
    pub(super) inlined_column: Option<usize>,
    /// The quoted text that identifies the expression in row errors.
    pub(super) label: Option<Arc<str>>,
    /// The SQL type of the value, if that is not a field type.
    pub(super) temporal_kind: Option<TemporalKind>,
}

/// A SQL type that exists only during compilation. It selects the meaning of operators.
#[derive(Clone)]
pub(super) enum TemporalKind {
    /// A date. The value is the timestamp of its midnight in UTC.
    Date,
    /// A timestamp without time zone. The value is the timestamp that shows this time in UTC.
    WallTime,
    /// An interval. The value is its length in seconds, as a decimal, with 30-day months.
    Interval(Arc<IntervalParts>),
}

/// The int expressions for the components of an interval. `micros` is null wherever the interval
/// is, so the others may be the constant 0.
#[derive(Clone)]
pub(super) struct IntervalParts {
    pub months: Expr,
    pub days: Expr,
    pub micros: Expr,
}

pub(super) enum Node {
    /// The input column with this index.
    Column(usize),
    Literal(Scalar),
    /// A decimal constant that may need rounding to fit its type.
    Fraction(Fraction),
    /// Rounds or casts the exact value of the operand.
    ConvertFraction(Expr, Conversion),
    /// Compares the exact values of ints or decimals of any scales.
    CompareFractions(Comparison, Expr, Expr),
    Arithmetic(Arithmetic, Expr, Expr),
    /// Compares two operands of the same type.
    Compare(Comparison, Expr, Expr),
    Logical(LogicalOperator, Vec<Expr>),
    Not(Expr),
    IsNull(Expr),
    /// `case` or `coalesce`: each row has the result of the first branch that accepts it, or null.
    Conditional(Vec<Branch>),
    Cast(Expr, CastMode),
    InSet(Expr, HashSet<Scalar>),
    Like {
        text: Expr,
        pattern: Expr,
        case: CaseSensitivity,
    },
    /// The greater or the lesser operand, ignoring nulls.
    Extremum(Extremum, Expr, Expr),
    /// A scalar function and its arguments.
    Call(Kernel, Vec<Expr>),
}

/// One branch of a [`Node::Conditional`]. The last branch has no condition.
pub(super) struct Branch {
    /// The branch accepts the rows where this is true. Without a condition, it accepts the rows
    /// where `result` is not null.
    pub condition: Option<Expr>,
    pub result: Expr,
}

impl Node {
    /// Returns the direct children of the node.
    pub fn list_operands(&self) -> Vec<&Expr> {
        match self {
            Self::Column(_) | Self::Literal(_) | Self::Fraction(_) => Vec::new(),
            Self::ConvertFraction(operand, _)
            | Self::Not(operand)
            | Self::IsNull(operand)
            | Self::Cast(operand, _)
            | Self::InSet(operand, _) => vec![operand],
            Self::Arithmetic(_, left, right)
            | Self::Compare(_, left, right)
            | Self::CompareFractions(_, left, right)
            | Self::Extremum(_, left, right) => vec![left, right],
            Self::Like { text, pattern, .. } => vec![text, pattern],
            Self::Logical(_, operands) | Self::Call(_, operands) => operands.iter().collect(),
            Self::Conditional(branches) => {
                let mut operands = Vec::new();
                for branch in branches {
                    operands.extend(&branch.condition);
                    operands.push(&branch.result);
                }
                operands
            }
        }
    }
}

impl Expr {
    /// Wraps `node` with the node count and the depth of a leaf.
    pub(super) fn from_node(node: Node, ty: Type) -> Self {
        Self {
            node: Arc::new(node),
            ty,
            node_count: 1,
            depth: 1,
            is_fraction: false,
            exact_form: None,
            inlined_column: None,
            label: None,
            temporal_kind: None,
        }
    }

    /// Creates a reference to the input column `index`, which has type `ty`.
    pub fn column(index: usize, ty: Type) -> Self {
        Self::from_node(Node::Column(index), ty)
    }

    /// Creates the constant `value` of type `ty`.
    pub fn literal(value: Value<'_>, ty: Type) -> Self {
        Self::from_node(Node::Literal(value.into()), ty)
    }

    /// Creates the untyped null, which converts to every type.
    pub fn null() -> Self {
        Self::literal(Value::Null, Type::Null)
    }

    pub(super) fn from_text(text: &str) -> Self {
        Self::literal(Value::Text(text), Type::String)
    }

    pub(super) fn from_int(value: i64) -> Self {
        Self::literal(Value::Int(value), Type::Int)
    }

    /// Creates an exact constant, which is rounded to `scale` only if it is the final result.
    pub(super) fn from_fraction(fraction: Fraction, scale: u8) -> Self {
        let mut expr = Self::from_node(Node::Fraction(fraction), Type::decimal(scale));
        expr.is_fraction = true;
        expr
    }

    /// Returns the expression that stands for the name of this one in a later expression, given
    /// that its results are in column `index`. A quotient keeps its exact value.
    pub fn to_reference(&self, index: usize) -> Self {
        let inline = |expr: &Self| {
            (expr.node_count <= MAX_INLINED_NODES).then(|| Self {
                inlined_column: Some(index),
                ..expr.clone()
            })
        };
        if self.is_fraction
            && let Some(inlined) = inline(self)
        {
            return inlined;
        }
        let exact_form = self.exact_form.as_deref().and_then(inline);
        let mut reference = Self::column(index, self.ty).with_exact_form(exact_form);
        reference.temporal_kind = match self.as_interval() {
            Some(parts) => {
                let inline_part = |part: &Self| Self {
                    inlined_column: (!part.is_constant()).then_some(index),
                    ..part.clone()
                };
                Some(TemporalKind::Interval(Arc::new(IntervalParts {
                    months: inline_part(&parts.months),
                    days: inline_part(&parts.days),
                    micros: inline_part(&parts.micros),
                })))
            }
            None => self.temporal_kind.clone(),
        };
        reference
    }

    pub(super) fn with_temporal_kind(mut self, kind: Option<TemporalKind>) -> Self {
        self.temporal_kind = kind;
        self
    }

    /// Returns the components, if the expression is an interval.
    pub(super) fn as_interval(&self) -> Option<&IntervalParts> {
        match &self.temporal_kind {
            Some(TemporalKind::Interval(parts)) => Some(parts),
            _ => None,
        }
    }

    pub(super) fn is_date(&self) -> bool {
        matches!(self.temporal_kind, Some(TemporalKind::Date))
    }

    pub(super) fn is_wall_time(&self) -> bool {
        matches!(self.temporal_kind, Some(TemporalKind::WallTime))
    }

    /// Sets the `scale` to which a quotient is rounded if it is the final result. Other
    /// expressions are unchanged.
    pub fn with_result_scale(mut self, scale: u8) -> Self {
        if self.is_fraction {
            self.ty = Type::decimal(scale);
        }
        self
    }

    /// Returns the equivalent expression without floats. Returns `None` for a float that does not
    /// result from a division of ints.
    pub(super) fn to_exact(&self) -> Option<Self> {
        if self.ty == Type::Float {
            self.exact_form.as_deref().cloned()
        } else {
            Some(self.clone())
        }
    }

    pub(super) fn with_exact_form(mut self, exact_form: Option<Self>) -> Self {
        self.exact_form = exact_form.map(Arc::new);
        self
    }

    /// Sets the `text` that identifies the expression in row errors.
    pub fn with_label(mut self, text: &str) -> Self {
        self.label = Some(quote_text(text).into());
        self
    }

    /// Returns the result type.
    pub fn ty(&self) -> Type {
        self.ty
    }

    /// Returns the value, if the expression is a constant.
    pub fn as_constant(&self) -> Option<Value<'_>> {
        match &*self.node {
            _ if self.inlined_column.is_some() => None,
            Node::Literal(value) => Some(value.as_value()),
            Node::Fraction(fraction) => Conversion::DEFAULT.apply(fraction, self.ty),
            _ => None,
        }
    }

    pub(super) fn is_constant(&self) -> bool {
        self.inlined_column.is_none() && matches!(*self.node, Node::Literal(_) | Node::Fraction(_))
    }

    /// Returns the column index, if the expression is a plain column reference.
    pub fn as_column(&self) -> Option<usize> {
        match *self.node {
            Node::Column(index) => Some(index),
            _ => None,
        }
    }
}
