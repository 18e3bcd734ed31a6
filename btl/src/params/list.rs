//! Lists as people type them, and the quotes that a shell or an env file leaves around a value.

const QUOTES: [char; 2] = ['"', '\''];

/// `text` without the spaces and pairs of quotes around it.
pub(super) fn unquoted(text: &str) -> &str {
    let mut text = text.trim();
    while let Some(inner) = QUOTES.iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote)) {
        text = inner.trim();
    }
    text
}

/// Words to take or, after a leading `^` as in Open MPI, to leave out.
pub(super) struct List<'a> {
    pub excludes: bool,
    pub words: Vec<&'a str>,
}

impl<'a> List<'a> {
    /// `None` if it takes some words and leaves out others, or has a `^` and no word.
    pub fn parse(text: &'a str) -> Option<Self> {
        let separates = |c: char| matches!(c, ',' | ';') || c.is_whitespace() || QUOTES.contains(&c);
        let excludes = text.trim_start_matches(separates).starts_with('^');
        let words: Vec<_> = text
            .split(separates)
            .map(|word| word.strip_prefix('^').filter(|_| excludes).unwrap_or(word))
            .filter(|word| !word.is_empty())
            .collect();
        let is_mixed = words.iter().any(|word| word.contains('^'));
        (!is_mixed && (!excludes || !words.is_empty())).then_some(Self { excludes, words })
    }
}
