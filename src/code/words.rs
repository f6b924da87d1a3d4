//! Finding the names in the text of a function's body. The text is split into tokens and not parsed, so this may find
//! names that the body does not use.

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Function,
    Operator,
    /// A type, a relation or a collation.
    Other,
    TextSearch,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name {
    pub kind: Kind,
    pub schema: Option<String>,
    pub name: String,
}

#[derive(Default)]
pub struct Words {
    pub names: Vec<Name>,
    /// Words after a dot, which may be calls written as fields.
    pub fields: Vec<String>,
    /// Each time zone that the body converts to, or `None` where the zone is not a literal.
    pub zones: Vec<Option<String>>,
    pub runs_strings: bool,
    pub catches_errors: bool,
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Literal(String),
    Operator(String),
    Mark(char),
}

/// The parser looks these operators up by name for these keywords.
const IMPLIED: [(&str, &[&str]); 10] = [
    ("between", &["<", "<=", ">", ">="]),
    ("case", &["="]),
    ("distinct", &["="]),
    ("ilike", &["~~*", "!~~*"]),
    ("in", &["=", "<>"]),
    ("like", &["~~", "!~~"]),
    ("natural", &["="]),
    ("nullif", &["="]),
    ("similar", &["~", "!~"]),
    ("using", &["="]),
];

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_' || !letter.is_ascii()
}

/// Truncates an identifier as PostgreSQL does.
fn identifier(word: &str) -> String {
    word[..word.floor_char_boundary(63)].to_owned()
}

/// Splits `text` at the closing `quote`. Returns the unescaped content, and the rest.
fn quoted(text: &str, quote: char, has_escapes: bool) -> (String, &str) {
    let (mut content, mut chars) = (String::new(), text.chars());
    while let Some(letter) = chars.next() {
        match letter {
            '\\' if has_escapes => content.extend(chars.next()),
            _ if letter != quote => content.push(letter),
            _ if chars.as_str().starts_with(quote) => content.extend(chars.next()),
            _ => break,
        }
    }
    (content, chars.as_str())
}

fn after_comment(mut text: &str) -> &str {
    let mut depth = 0;
    while let Some(first) = text.chars().next() {
        let step = i32::from(text.starts_with("/*")) - i32::from(text.starts_with("*/"));
        text = &text[if step == 0 { first.len_utf8() } else { 2 }..];
        depth += step;
        if depth == 0 {
            break;
        }
    }
    text
}

/// The operator at the start of `text`, by the lexer's rules.
fn operator(text: &str) -> &str {
    let is_end = |&(at, letter): &(usize, char)| {
        !"+-*/<>=~!@#%^&|`?".contains(letter)
            || ["--", "/*"].iter().any(|start| text[at..].starts_with(start))
    };
    let run = &text[..text.char_indices().find(is_end).map_or(text.len(), |(at, _)| at)];
    match run.contains(|letter| "~!@#%^&|`?".contains(letter)) {
        true => run,
        false => &run[..run.trim_end_matches(['+', '-']).len().max(run.len().min(1))],
    }
}

/// The `$tag$` at the start of `text`.
fn dollar_quote(text: &str) -> Option<&str> {
    let tag = text.strip_prefix('$')?;
    let end = tag.find(|letter| !is_in_word(letter))?;
    let is_parameter = tag.starts_with(|letter: char| letter.is_ascii_digit());
    (tag[end..].starts_with('$') && !is_parameter).then(|| &text[..end + 2])
}

fn tokens(mut text: &str) -> Vec<Token> {
    let mut found = Vec::new();
    while let Some(first) = text.chars().next() {
        let rest = &text[first.len_utf8()..];
        let literal = |(content, rest)| (Some(Token::Literal(content)), rest);
        let (token, rest) = match first {
            _ if first.is_ascii_whitespace() => (None, rest),
            _ if text.starts_with("--") => (None, text.split_once('\n').map_or("", |(_, on)| on)),
            _ if text.starts_with("/*") => (None, after_comment(text)),
            ':' if rest.starts_with('=') => (None, &rest[1..]),
            '\'' => literal(quoted(rest, '\'', false)),
            'e' | 'E' if rest.starts_with('\'') => literal(quoted(&rest[1..], '\'', true)),
            '"' => {
                let (word, rest) = quoted(rest, '"', false);
                (Some(Token::Word(identifier(&word))), rest)
            }
            _ if is_in_word(first) => {
                let end = text.find(|letter| !is_in_word(letter) && letter != '$');
                let (word, rest) = text.split_at(end.unwrap_or(text.len()));
                (Some(Token::Word(identifier(&word.to_ascii_lowercase()))), rest)
            }
            _ => match (dollar_quote(text), operator(text)) {
                (Some(tag), _) => {
                    let inside = &text[tag.len()..];
                    let (content, rest) = inside.split_once(tag).unwrap_or((inside, ""));
                    literal((content.to_owned(), rest))
                }
                (None, "") => (Some(Token::Mark(first)), rest),
                (None, "!=") => (Some(Token::Operator("<>".into())), &text[2..]),
                (None, name) => (Some(Token::Operator(name.into())), &text[name.len()..]),
            },
        };
        found.extend(token);
        text = rest;
    }
    found
}

/// The schemas in a value of `search_path`.
pub fn schemas(path: &str) -> Vec<String> {
    let name = |token| if let Token::Word(name) = token { Some(name) } else { None };
    tokens(path).into_iter().filter_map(name).collect()
}

/// Counts a call's arguments. `tokens` start after its opening parenthesis.
fn argument_count(tokens: &[Token]) -> usize {
    let (mut depth, mut count) = (0, 1);
    for token in tokens {
        match token {
            Token::Mark(')' | ']') if depth == 0 => break,
            Token::Mark(')' | ']') => depth -= 1,
            Token::Mark('(' | '[') => depth += 1,
            Token::Mark(',') if depth == 0 => count += 1,
            _ => {}
        }
    }
    count
}

impl Words {
    /// Reads a function's body. If it has EXECUTE, or is not SQL or PL/pgSQL, its strings are read as statements too.
    pub fn of(body: &str, parameters: &[String], is_sql: bool) -> Self {
        let all = tokens(body);
        let runs_strings = !is_sql || all.contains(&Token::Word("execute".into()));
        let (mut words, mut unread) = (Self { runs_strings, ..Self::default() }, vec![all]);
        while let Some(all) = unread.pop() {
            for at in 0..all.len() {
                words.read(&all[..at], &all[at], &all[at + 1..], parameters);
                match &all[at] {
                    Token::Literal(content) if runs_strings => unread.push(tokens(content)),
                    Token::Literal(content) => words.read_literal(content),
                    _ => {}
                }
            }
        }
        words
    }

    fn add(&mut self, kind: Kind, schema: Option<&String>, name: &str) {
        self.names.push(Name { kind, schema: schema.cloned(), name: name.to_owned() });
    }

    /// Reads a string literal, which may name a text search configuration or dictionary.
    fn read_literal(&mut self, content: &str) {
        match &tokens(content)[..] {
            [Token::Word(name)] => self.add(Kind::TextSearch, None, name),
            [Token::Word(schema), Token::Mark('.'), Token::Word(name)] => {
                self.add(Kind::TextSearch, Some(schema), name)
            }
            _ => {}
        }
    }

    fn read(&mut self, before: &[Token], token: &Token, after: &[Token], parameters: &[String]) {
        use Token::{Literal, Mark, Operator, Word};
        let schema = if let [.., Word(schema), Mark('.')] = before { Some(schema) } else { None };
        let word = match token {
            Operator(name) => return self.add(Kind::Operator, schema, name),
            Word(word) => word,
            _ => return,
        };
        let is_call = after.first() == Some(&Mark('('));
        if is_call {
            self.add(Kind::Function, schema, word);
        } else if before.last() == Some(&Mark('.')) {
            self.fields.push(word.clone());
        }
        let is_introduced = match before.last() {
            Some(Word(last)) => ["from", "join", "as", "collate"].contains(&&**last),
            last => matches!(last, Some(Mark(':' | '.'))),
        };
        if is_introduced || !parameters.contains(word) {
            self.add(Kind::Other, schema, word);
        }
        let implied = IMPLIED.iter().filter(|(keyword, _)| keyword == word);
        implied.flat_map(|(_, names)| *names).for_each(|name| self.add(Kind::Operator, None, name));

        let zone = |tokens: &[Token]| match tokens {
            [Literal(_), Operator(next), ..] if next == "||" => None,
            [Literal(zone), ..] => Some(zone.clone()),
            _ => None,
        };
        match (&**word, before) {
            ("when", [.., Word(last)]) if last == "exception" => self.catches_errors = true,
            ("zone", [.., Word(at), Word(_)]) if at == "at" => self.zones.push(zone(after)),
            ("timezone", _) if is_call => self.zones.push(zone(&after[1..])),
            ("date_trunc" | "time_bucket" | "make_timestamptz", _)
                if is_call && argument_count(&after[1..]) > 2 =>
            {
                self.zones.push(None)
            }
            _ => {}
        }
    }
}
