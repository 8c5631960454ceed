//! Cutting text into the words that are searched for.
//!
//! Chinese, Japanese and Thai are written without spaces, and to find their words would take a dictionary. So a
//! stretch of such letters is one *run*. It has a sort key for each letter and for each pair of neighbours, and
//! matches any run that it is a part of.

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

/// What decides the words of a text. An index that was built under other versions is built again. Raise the first with
/// any change to this file's rules.
pub(super) const VERSIONS: [u64; 4] = [
    1,
    unicode_segmentation::UNICODE_VERSION.0,
    unicode_normalization::UNICODE_VERSION.0 as u64,
    caseless::UNICODE_VERSION.0,
];

/// Text without its differences of case, accents and width.
pub(super) struct Folded(String);

#[derive(Clone, Copy)]
pub(super) enum Token<'a> {
    Word(&'a str),
    Run(&'a str),
}

impl Folded {
    pub fn new(text: &str) -> Self {
        let separated = |letter| if is_separator(letter) { ' ' } else { letter };
        let letters = text.chars().map(separated);
        if text.is_ascii() {
            return Self(letters.map(|it| it.to_ascii_lowercase()).collect());
        }
        let decomposed = letters
            .filter(|&it| !is_ignored(it))
            .nfkd()
            .default_case_fold()
            .nfkd();
        let mut folded = String::with_capacity(text.len());
        for letter in decomposed.filter(|&it| !is_accent(it)).nfc() {
            // Such as ø and ł, whose strokes are no accents to Unicode.
            let is_latin = matches!(letter, 'à'..='ö' | 'ø'..='ɏ');
            match deunicode::deunicode_char(letter).filter(|_| is_latin) {
                Some(plain) => folded += &plain.to_ascii_lowercase(),
                None => folded.push(separated(letter)),
            }
        }
        Self(folded)
    }

    pub fn for_each_token<'a>(&'a self, mut visit: impl FnMut(Token<'a>)) {
        let mut words = self.0.unicode_word_indices().peekable();
        let is_unspaced = |word: &str| word.starts_with(is_written_without_spaces);
        while let Some((start, word)) = words.next() {
            if !is_unspaced(word) {
                visit(Token::Word(word));
                continue;
            }
            let mut end = start + word.len();
            while let Some((_, next)) = words.next_if(|&(at, next)| at == end && is_unspaced(next))
            {
                end += next.len();
            }
            visit(Token::Run(&self.0[start..end]));
        }
    }
}

impl<'a> Token<'a> {
    /// Those of a document that has this token.
    pub fn sort_keys(self) -> impl Iterator<Item = &'a str> {
        let (word, run) = match self {
            Self::Word(word) => (Some(word), ""),
            Self::Run(run) => (None, run),
        };
        word.into_iter()
            .chain(windows(run, 1))
            .chain(windows(run, 2))
    }

    /// The fewest that every document has in which this token is found.
    pub fn needed_sort_keys(self) -> Vec<&'a str> {
        match self {
            Self::Run(run) if run.chars().count() > 1 => windows(run, 2).collect(),
            Self::Word(text) | Self::Run(text) => vec![text],
        }
    }

    pub fn is_found_in(self, other: Token) -> bool {
        match (self, other) {
            (Self::Word(word), Token::Word(other)) => word == other,
            (Self::Run(run), Token::Run(other)) => other.contains(run),
            _ => false,
        }
    }
}

/// Every stretch of so many letters.
fn windows(text: &str, letters: usize) -> impl Iterator<Item = &str> {
    let starts = text.char_indices().map(|(start, _)| start);
    let ends = starts.clone().chain([text.len()]).skip(letters);
    starts.zip(ends).map(|(start, end)| &text[start..end])
}

/// Those of Latin, Greek and Cyrillic, and the optional vowels of Hebrew and Arabic. Other scripts' marks tell words apart.
fn is_accent(letter: char) -> bool {
    matches!(letter, '\u{300}'..='\u{36f}' | '\u{591}'..='\u{5bd}' | '\u{5bf}' | '\u{5c1}' | '\u{5c2}' | '\u{5c7}' | '\u{64b}'..='\u{652}')
}

/// What Unicode would leave inside a word, or turn into letters of it. So "eau" finds "l'eau", and "tea" finds "Tea™".
fn is_separator(letter: char) -> bool {
    matches!(letter,
        '\'' | '‘' | '’' | '.' | ',' | ':' | ';' | '_'
        | '℠' | '™' | '¹' | '²' | '³' | '⁰' | '⁴'..='⁹' | '¼'..='¾'
    )
}

/// What changes only how a word is drawn: a soft hyphen, a tatweel, joiners, marks of direction and variation selectors.
fn is_ignored(letter: char) -> bool {
    matches!(letter,
        '\u{ad}' | '\u{61c}' | '\u{640}' | '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
        | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{e0100}'..='\u{e01ef}'
    )
}

fn is_written_without_spaces(letter: char) -> bool {
    matches!(letter,
        '\u{e00}'..='\u{eff}' // Thai and Lao
        | '\u{3005}'..='\u{3007}' | '\u{3040}'..='\u{30ff}' // Kana
        | '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{3ffff}' // Han
    )
}
