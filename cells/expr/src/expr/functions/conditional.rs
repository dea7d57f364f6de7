//! Functions that select one of their arguments.

use super::bind::{BindResult, reduce_balanced};
use super::signature::Function;
use crate::expr::build::WhenClause;
use crate::expr::operator::{Comparison, Extremum};
use crate::expr::tree::{Expr, Node};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "coalesce(any, …)",
        "The first argument that is not null",
        Expr::coalesce,
    ),
    Function::new(
        "nullif(any, any)",
        "Null if the arguments are equal, else the first argument",
        bind_nullif,
    ),
    Function::new(
        "if(any, any, any)",
        "The second argument if the first is true, else the third",
        bind_if,
    ),
    Function::new(
        "greatest(any, …)",
        "The greatest argument that is not null",
        |arguments| bind_extremum(arguments, Extremum::Greatest),
    ),
    Function::new(
        "least(any, …)",
        "The least argument that is not null",
        |arguments| bind_extremum(arguments, Extremum::Least),
    ),
];

fn bind_nullif(arguments: Vec<Expr>) -> BindResult {
    let value = &arguments[0];
    let is_equal = value
        .clone()
        .compare(Comparison::Equal, arguments[1].clone())?;
    Expr::case(
        vec![WhenClause {
            condition: is_equal,
            result: Expr::null(),
        }],
        value.clone(),
    )
}

fn bind_if(arguments: Vec<Expr>) -> BindResult {
    let clause = WhenClause {
        condition: arguments[0].clone(),
        result: arguments[1].clone(),
    };
    Expr::case(vec![clause], arguments[2].clone())
}

pub(super) fn bind_extremum(arguments: Vec<Expr>, extremum: Extremum) -> BindResult {
    let result = Expr::build_with_exact_form(arguments.clone(), |arguments| {
        let (arguments, ty) = Expr::unify_types(arguments)?;
        reduce_balanced(arguments, &|left, right| {
            Expr::new(Node::Extremum(extremum, left, right), ty)
        })
    })?;
    result.inherit_temporal_kind(&arguments)
}
