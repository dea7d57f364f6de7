//! The SQL dialect: PostgreSQL's operators and their precedence, DuckDB's `//` and `**`, and few
//! reserved words.

use sqlparser::ast::{self, UnaryOperator};
use sqlparser::dialect::{AnsiDialect, Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

#[derive(Debug)]
pub(super) struct WeirDialect;

/// The integer division operator, which the parser represents as a custom operator.
pub(super) const INTEGER_DIVISION: &str = "//";
/// The exponentiation operator.
pub(super) const POWER: &str = "^";
/// The bitwise exclusive or operator.
pub(super) const BITWISE_XOR: &str = "#";

/// Replaces `//`, `^`, `**` and `#` by custom operator tokens, and makes `?` an operator. The
/// parser has PostgreSQL's and DuckDB's meaning for them only in its own dialects.
pub(super) fn merge_operator_tokens(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let create_token = |symbol: &str| Token::CustomBinaryOperator(symbol.to_owned());
    let mut merged: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for next in tokens {
        let previous = merged.last_mut().map(|previous| &mut previous.token);
        match (previous, &next.token) {
            (Some(previous @ Token::Div), Token::Div) => *previous = create_token(INTEGER_DIVISION),
            (Some(previous @ Token::Mul), Token::Mul) => *previous = create_token(POWER),
            (_, Token::Caret) => merged.push(TokenWithSpan::new(create_token(POWER), next.span)),
            (_, Token::Sharp) => {
                merged.push(TokenWithSpan::new(create_token(BITWISE_XOR), next.span))
            }
            (_, Token::Placeholder(text)) if text == "?" => {
                merged.push(TokenWithSpan::new(Token::Question, next.span))
            }
            _ => merged.push(next),
        }
    }
    merged
}

/// Returns whether `keyword`, followed by `next`, starts a SQL construct instead of naming a field.
fn starts_construct(keyword: Keyword, next: &Token) -> bool {
    match (keyword, next) {
        (Keyword::CASE | Keyword::NOT | Keyword::NULL | Keyword::TRUE | Keyword::FALSE, _)
        | (Keyword::ARRAY, Token::LBracket)
        | (_, Token::LParen | Token::Period | Token::SingleQuotedString(_) | Token::Number(..)) => {
            true
        }
        (Keyword::TIMESTAMP, Token::Word(word)) => {
            matches!(word.keyword, Keyword::WITH | Keyword::WITHOUT)
        }
        _ => false,
    }
}

/// Parses the operator at the current token, and an operand that binds more tightly than
/// `precedence`.
fn parse_unary(
    parser: &mut Parser<'_>,
    operator: UnaryOperator,
    precedence: u8,
) -> Result<ast::Expr, ParserError> {
    parser.advance_token();
    Ok(ast::Expr::UnaryOp {
        op: operator,
        expr: Box::new(parser.parse_subexpr(precedence)?),
    })
}

impl WeirDialect {
    /// `^` binds more tightly than `*`, and less tightly than a sign: `-2 ^ 2` is 4.
    fn get_power_precedence(&self) -> u8 {
        self.prec_value(Precedence::MulDivModOp) + 1
    }
}

impl Dialect for WeirDialect {
    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_numeric_literal_underscores(&self) -> bool {
        true
    }

    fn supports_bitwise_shift_operators(&self) -> bool {
        true
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }

    fn supports_tilde_like_match_operator(&self) -> bool {
        true
    }

    fn supports_notnull_operator(&self) -> bool {
        true
    }

    fn allow_extract_custom(&self) -> bool {
        true
    }

    fn allow_extract_single_quotes(&self) -> bool {
        true
    }

    /// Allows fields named `user`, `position` or `date`: a word that is not reserved is a keyword
    /// only if the next token continues a SQL construct.
    fn parse_prefix(&self, parser: &mut Parser<'_>) -> Option<Result<ast::Expr, ParserError>> {
        match parser.peek_tokens() {
            [Token::Word(word), next] if !starts_construct(word.keyword, &next) => {
                Some(parser.parse_identifier().map(ast::Expr::Identifier))
            }
            [Token::EscapedStringLiteral(text), _] => {
                parser.advance_token();
                Some(Ok(ast::Expr::value(ast::Value::SingleQuotedString(text))))
            }
            [Token::Minus, _] => Some(parse_unary(
                parser,
                UnaryOperator::Minus,
                self.get_power_precedence(),
            )),
            [Token::Tilde, _] => Some(parse_unary(
                parser,
                UnaryOperator::BitwiseNot,
                self.prec_value(Precedence::PgOther),
            )),
            _ => None,
        }
    }

    /// As in PostgreSQL, `like` binds more tightly than a comparison.
    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::Like => AnsiDialect {}.prec_value(Precedence::Eq) + 1,
            Precedence::PgOther | Precedence::Pipe => AnsiDialect {}.prec_value(Precedence::Eq) + 2,
            other => AnsiDialect {}.prec_value(other),
        }
    }

    fn get_next_precedence(&self, parser: &Parser<'_>) -> Option<Result<u8, ParserError>> {
        // PostgreSQL has one level for all operators between `+` and the comparisons.
        let other_operator = self.prec_value(Precedence::PgOther);
        Some(Ok(match &parser.peek_token_ref().token {
            Token::CustomBinaryOperator(symbol) if symbol == POWER => self.get_power_precedence(),
            Token::CustomBinaryOperator(symbol) if symbol == INTEGER_DIVISION => {
                self.prec_value(Precedence::MulDivModOp)
            }
            // One level higher, so that `'#' || j ->> 'id'` needs no parentheses.
            Token::Arrow | Token::LongArrow | Token::HashArrow | Token::HashLongArrow => {
                other_operator + 1
            }
            Token::StringConcat
            | Token::Tilde
            | Token::TildeAsterisk
            | Token::ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk
            | Token::DoubleTilde
            | Token::DoubleTildeAsterisk
            | Token::ExclamationMarkDoubleTilde
            | Token::ExclamationMarkDoubleTildeAsterisk
            | Token::Ampersand
            | Token::ShiftLeft
            | Token::ShiftRight => other_operator,
            _ => return None,
        }))
    }
}
