//! Parses one line of JSON in full, and locates the declared values in it.
//!
//! The declared paths form a tree of [`KeyNode`]s. Each node that a field reads has a slot: an
//! index into the array that receives the spans of one record's values.

use jiter::{Jiter, JiterError, Peek};

use super::error::LineError;
use crate::cloudevents::ENCODED_DATA_KEY;
use crate::decode::Span;
use crate::schema::is_similar_name;

/// The two slots from which a field such as `a.b` can get its value.
#[derive(Clone, Copy)]
pub struct FieldSlots {
    /// The slot of the top-level key with the field's whole name. It takes precedence.
    pub literal: usize,
    /// The slot of the nested path.
    pub path: usize,
}

/// A key on the path to a declared field.
#[derive(Default)]
pub struct KeyNode {
    name: String,
    /// The slot for the key's value, if a field reads it.
    slot: Option<usize>,
    children: Vec<KeyNode>,
    /// The fields at or below this key. A record in which none of them has a value is checked for
    /// undeclared keys.
    field_slots: Vec<FieldSlots>,
}

/// The node for every key that is not on a declared path.
static UNDECLARED: KeyNode = KeyNode {
    name: String::new(),
    slot: None,
    children: Vec::new(),
    field_slots: Vec::new(),
};

/// The keys of one record that are not on a declared path.
#[derive(Default)]
struct UndeclaredKeys<'n> {
    count: usize,
    /// The keys that are probably meant as a declared key, each with the node of that key.
    substitutes: Vec<(String, &'n KeyNode)>,
}

/// A value that the parser skipped without descending into it.
pub struct LeafValue {
    pub span: Span,
    pub slot: Option<usize>,
}

/// The structure of one parsed line, from which a template is made.
#[derive(Default)]
pub struct LineStructure {
    pub leaves: Vec<LeafValue>,
    /// Whether a field reads a value into which the parser also descended.
    pub has_declared_branch: bool,
}

/// Creates a parser that accepts `NaN`, which Python writes. It is then an error only in a declared
/// field, and the message can name that field.
pub fn create_parser(text: &[u8]) -> Jiter<'_> {
    Jiter::new(text).with_allow_inf_nan()
}

struct LineParser<'a, 'j> {
    jiter: Jiter<'j>,
    /// The offset of the line in its chunk.
    line_start: usize,
    slots: &'a mut [Span],
    structure: &'a mut LineStructure,
}

impl LineParser<'_, '_> {
    fn current_offset(&self) -> usize {
        self.line_start + self.jiter.current_index()
    }

    fn skip_leaf(&mut self, slot: Option<usize>) -> Result<(), JiterError> {
        let start = self.current_offset();
        self.jiter.next_skip()?;
        let span = Span::new(start, self.current_offset());
        self.structure.leaves.push(LeafValue { span, slot });
        Ok(())
    }
}

impl KeyNode {
    /// Adds `path` to the tree and returns its slot. Allocating a slot increments `slot_count`.
    pub fn insert_path(&mut self, path: &[impl AsRef<str>], slot_count: &mut usize) -> usize {
        let mut node = self;
        for name in path {
            let name = name.as_ref();
            let existing_index = node.children.iter().position(|child| child.name == name);
            let index = existing_index.unwrap_or(node.children.len());
            if existing_index.is_none() {
                node.children.push(Self {
                    name: name.to_owned(),
                    ..Self::default()
                });
            }
            node = &mut node.children[index];
        }
        *node.slot.get_or_insert_with(|| {
            *slot_count += 1;
            *slot_count - 1
        })
    }

    /// Enables the check for misspelled keys along `path`, for the field that is read from `slots`.
    pub fn enable_spelling_check(&mut self, path: &[impl AsRef<str>], slots: FieldSlots) {
        let mut node = self;
        for name in path {
            let mut children = node.children.iter_mut();
            let Some(child) = children.find(|child| child.name == name.as_ref()) else {
                return;
            };
            child.field_slots.push(slots);
            node = child;
        }
    }

    /// Makes the root reject a record that has undeclared keys and none of these fields.
    pub fn require_any_field(&mut self, field_slots: Vec<FieldSlots>) {
        self.field_slots = field_slots;
    }

    fn lacks_all_fields(&self, slots: &[Span]) -> bool {
        let is_absent =
            |field: &FieldSlots| slots[field.literal].end == 0 && slots[field.path].end == 0;
        !self.field_slots.is_empty() && self.field_slots.iter().all(is_absent)
    }

    /// Returns the node for a key of this object. An undeclared key is added to `undeclared`.
    #[inline]
    fn resolve_key<'n>(&'n self, key: &str, undeclared: &mut UndeclaredKeys<'n>) -> &'n Self {
        if let Some(child) = self.find_child(key) {
            return child;
        }
        undeclared.count += 1;
        for child in &self.children {
            if is_similar_name(key, &child.name)
                || (key == ENCODED_DATA_KEY && child.name == "data")
            {
                undeclared.substitutes.push((key.to_owned(), child));
            }
        }
        &UNDECLARED
    }

    #[inline]
    fn find_child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.name == name)
    }

    /// Parses `line`, which is at the offset `line_start`, and fills `slots` and `structure`.
    pub fn parse_line(
        &self,
        line: &[u8],
        line_start: usize,
        slots: &mut [Span],
        structure: &mut LineStructure,
    ) -> Result<(), LineError<'_>> {
        let mut parser = LineParser {
            jiter: create_parser(line),
            line_start,
            slots,
            structure,
        };
        if parser.jiter.peek()? != Peek::Object {
            return Err(LineError::NotAnObject);
        }
        let mut undeclared = UndeclaredKeys::default();
        self.parse_value(&mut parser, &mut undeclared)?;
        parser.jiter.finish()?;
        // These checks depend only on the keys, so they hold for each line with the same template.
        for (key, node) in undeclared.substitutes {
            if !node.lacks_all_fields(slots) {
                continue;
            }
            if !is_similar_name(&key, &node.name) {
                return Err(LineError::EncodedData);
            }
            return Err(LineError::MisspelledKey {
                declared: &node.name,
                actual: key,
            });
        }
        if undeclared.count > 0 && self.lacks_all_fields(slots) {
            return Err(LineError::NoDeclaredKey);
        }
        Ok(())
    }

    /// Parses the value of this key.
    fn parse_value<'n>(
        &'n self,
        parser: &mut LineParser<'_, '_>,
        undeclared: &mut UndeclaredKeys<'n>,
    ) -> Result<(), LineError<'n>> {
        let peek = parser.jiter.peek()?;
        let start = parser.current_offset();
        match peek {
            _ if self.children.is_empty() => parser.skip_leaf(self.slot)?,
            Peek::Object => {
                let mut next_key = parser.jiter.known_object()?;
                while let Some(key) = next_key {
                    let child = self.resolve_key(key, undeclared);
                    child.parse_value(parser, undeclared)?;
                    next_key = parser.jiter.next_key()?;
                }
            }
            Peek::Array => {
                let mut next_item = parser.jiter.known_array()?;
                let mut index = 0_usize;
                while next_item.is_some() {
                    let child = self.find_child(&index.to_string()).unwrap_or(&UNDECLARED);
                    child.parse_value(parser, undeclared)?;
                    next_item = parser.jiter.array_step()?;
                    index += 1;
                }
            }
            // This is not a leaf of the template: an object here would have to be parsed in full.
            _ => parser.jiter.known_skip(peek)?,
        }
        let Some(slot) = self.slot else { return Ok(()) };
        parser.structure.has_declared_branch |= !self.children.is_empty();
        if parser.slots[slot] != Span::ABSENT {
            return Err(LineError::DuplicateKey(&self.name));
        }
        parser.slots[slot] = Span::new(start, parser.current_offset());
        Ok(())
    }
}
