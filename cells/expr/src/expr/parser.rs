//! Parses the text of an expression into a `sqlparser` syntax tree.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use sqlparser::ast;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::dialect::{WeirDialect, merge_operator_tokens};
use super::tree::create_size_limit_error;
use crate::error::ConfigError;
use crate::quote::quote_text;

const MAX_TEXT_BYTES: usize = 256 << 10;
/// The parser builds `a + b + …` iteratively, but dropping the tree is recursive, so the number of
/// operators is limited before parsing.
const MAX_OPERATOR_COUNT: usize = 5000;

/// The text of a SQL expression.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Sql(pub String);

impl JsonSchema for Sql {
    fn schema_name() -> Cow<'static, str> {
        "Sql".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "sql" })
    }
}

impl From<&str> for Sql {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl Sql {
    pub(super) fn parse_expression(&self) -> Result<ast::Expr, ConfigError> {
        self.parse_with(|parser| parser.parse_expr())
    }

    /// Parses an entry of `order_by`, such as `total desc nulls first`.
    pub(super) fn parse_sort_key(&self) -> Result<ast::OrderByExpr, ConfigError> {
        self.parse_with(|parser| parser.parse_order_by_expr())
    }

    /// Applies the grammar `rule`, which must consume the whole text.
    pub(super) fn parse_with<T>(
        &self,
        rule: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>,
    ) -> Result<T, ConfigError> {
        if self.0.len() > MAX_TEXT_BYTES {
            return Err(create_size_limit_error());
        }
        let tokens = Tokenizer::new(&WeirDialect, &self.0)
            .tokenize_with_location()
            .map_err(|error| self.convert_error(error.into()))?;
        let operator_count = tokens
            .iter()
            .filter(|token| may_be_operator(&token.token))
            .count();
        if operator_count > MAX_OPERATOR_COUNT {
            return Err(create_size_limit_error());
        }
        let tokens = merge_operator_tokens(tokens);
        let mut parser = Parser::new(&WeirDialect).with_tokens_with_locations(tokens);
        let result = rule(&mut parser).and_then(|tree| match parser.peek_token() {
            next if next.token == Token::EOF => Ok(tree),
            next => parser.expected("an operator or the end", next),
        });
        result.map_err(|error| self.convert_error(error))
    }

    fn convert_error(&self, error: ParserError) -> ConfigError {
        let cause = match error {
            ParserError::RecursionLimitExceeded => return create_size_limit_error(),
            ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => cause,
        };
        let cause = cause
            .replace("Expected:", "expected")
            .replace("found:", "found")
            .replace("EOF", "the end")
            .replace("Line: 1, Column:", "column");
        ConfigError::new(format!("cannot read {}: {cause}", quote_text(&self.0))).with_hint(
            "expressions are SQL: 'text' takes single quotes, and a \"field name\" double ones",
        )
    }
}

fn may_be_operator(token: &Token) -> bool {
    match token {
        Token::Word(word) => word.keyword != Keyword::NoKeyword,
        Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) => {
            false
        }
        _ => true,
    }
}

/// Joins the parts of a compound identifier, such as `agg.total`, with dots.
pub(super) fn join_identifier(parts: &[ast::Ident]) -> String {
    let names: Vec<&str> = parts.iter().map(|part| part.value.as_str()).collect();
    names.join(".")
}
