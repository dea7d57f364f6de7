//! The field names that an expression refers to, before the input schema is known.

use sqlparser::tokenizer::Token;

use super::parser::Sql;

impl Sql {
    /// Returns the identifiers of the expression, with those of the form `a.b` joined.
    ///
    /// The list includes every field that the expression reads. It also includes function names and
    /// keywords, since any of them can name a field. An invalid expression has none.
    pub fn list_identifiers(&self) -> Vec<String> {
        let identifiers = self.parse_with(|parser| {
            let mut identifiers: Vec<String> = Vec::new();
            let mut follows_period = false;
            loop {
                let token = parser.next_token().token;
                match (&token, identifiers.last_mut()) {
                    (Token::EOF, _) => return Ok(identifiers),
                    (Token::Word(word), Some(prefix)) if follows_period => {
                        *prefix = format!("{prefix}.{}", word.value);
                    }
                    (Token::Word(word), _) => identifiers.push(word.value.clone()),
                    _ => {}
                }
                follows_period = token == Token::Period;
            }
        });
        identifiers.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_and_dotted_names_are_listed_and_literals_are_not() {
        let sql = Sql::from(r#""unit price" * usage.units > 1.5 || 'region'"#);
        assert_eq!(sql.list_identifiers(), ["unit price", "usage.units"]);
    }
}
