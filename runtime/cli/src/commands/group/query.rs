//! The query of `weir group`, and the input columns that the query uses.

use clap::Args;
use weir_core::ConfigError;
use weir_core::expr::{NameUse, Sql, Usage};

#[derive(Args)]
pub struct QueryArgs {
    /// The columns to group by; with none, all records form one group
    #[arg(short, long, value_name = "COLUMN", value_delimiter = ',')]
    by: Vec<String>,
    /// A result, as in `total=sum(amount)` [default: count=count(*)]
    #[arg(short, long, value_name = "NAME=EXPRESSION")]
    select: Vec<String>,
    /// Aggregate only the records that match this condition
    #[arg(short = 'w', long = "where", value_name = "CONDITION")]
    pub filter: Option<String>,
    /// Output only the groups that match this condition
    #[arg(long, value_name = "CONDITION")]
    pub having: Option<String>,
    /// The sort order of the groups, as in `total desc` [default: by key]
    #[arg(long, value_name = "ORDER")]
    pub order_by: Vec<String>,
    /// The maximum number of groups
    #[arg(long, value_name = "N")]
    pub limit: Option<u32>,
}

/// The value of a `--select` flag.
pub struct SelectItem<'a> {
    pub name: &'a str,
    pub expression: &'a str,
}

impl<'a> SelectItem<'a> {
    /// Parses `NAME=EXPRESSION`. Without a name, the text of the expression is the name.
    fn parse(text: &'a str) -> Self {
        match text.split_once('=') {
            Some((name, expression)) if !name.contains(['(', '\'', '"', '<', '>', '!']) => Self {
                name: name.trim(),
                expression,
            },
            _ => Self {
                name: text.trim(),
                expression: text,
            },
        }
    }
}

impl QueryArgs {
    pub fn iter_keys(&self) -> impl Iterator<Item = &str> {
        self.by.iter().map(|name| name.trim())
    }

    pub fn parse_select_items(&self) -> Vec<SelectItem<'_>> {
        self.select
            .iter()
            .map(|text| SelectItem::parse(text))
            .collect()
    }

    /// Lists how the query uses the columns of the input.
    pub fn find_column_uses(&self) -> Result<Vec<NameUse>, ConfigError> {
        let mut column_uses = Vec::new();
        for key in self.iter_keys() {
            column_uses.push(NameUse {
                name: key.to_owned(),
                usage: Usage::Identity,
                is_aggregated: false,
            });
        }
        if let Some(filter) = &self.filter {
            column_uses.extend(Sql::from(filter.as_str()).find_name_uses(&Usage::Condition)?);
        }
        let items = self.parse_select_items();
        for (index, item) in items.iter().enumerate() {
            let name_uses = Sql::from(item.expression).find_name_uses(&Usage::Output)?;
            self.resolve_aliases(name_uses, &items[..index], &mut column_uses)?;
        }
        if let Some(having) = &self.having {
            let name_uses = Sql::from(having.as_str()).find_name_uses(&Usage::Condition)?;
            self.resolve_aliases(name_uses, &items, &mut column_uses)?;
        }
        for sort_key in &self.order_by {
            let name_uses = Sql::from(sort_key.as_str()).find_sort_key_uses()?;
            self.resolve_aliases(name_uses, &items, &mut column_uses)?;
        }
        Ok(column_uses)
    }

    /// Adds `name_uses` to `column_uses`. A reference to one of `items` is replaced by the names in
    /// that item's expression.
    fn resolve_aliases(
        &self,
        name_uses: Vec<NameUse>,
        items: &[SelectItem<'_>],
        column_uses: &mut Vec<NameUse>,
    ) -> Result<(), ConfigError> {
        for name_use in name_uses {
            if name_use.is_aggregated || self.iter_keys().any(|key| key == name_use.name) {
                column_uses.push(name_use);
            } else if let Some(index) = items.iter().position(|item| item.name == name_use.name) {
                let nested_uses =
                    Sql::from(items[index].expression).find_name_uses(&name_use.usage)?;
                self.resolve_aliases(nested_uses, &items[..index], column_uses)?;
            }
        }
        Ok(())
    }
}
