//! The `--key` of `import`, such as `customer:{id}`, which makes a key from a row.

/// Literal text and the names of columns, alternating. It begins with text, which may be empty.
#[derive(Clone)]
pub struct Template(Vec<String>);

impl Template {
    /// `{key}`, for a table as `export` writes it.
    pub fn key_column() -> Self {
        Self(vec![String::new(), "key".into()])
    }

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let braces: String = text.matches(['{', '}']).collect();
        let has_pairs = !braces.is_empty() && braces == "{}".repeat(braces.len() / 2);
        let template = Self(text.split(['{', '}']).map(String::from).collect());
        if !has_pairs || template.columns().any(str::is_empty) {
            return Err("it must name a column in braces, as in customer:{id}");
        }
        Ok(template)
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().skip(1).step_by(2).map(|name| name.trim())
    }

    /// The key for a row, which is given as its columns' names with their cells.
    pub fn fill(&self, row: &[(String, String)]) -> Result<String, String> {
        let mut key = String::new();
        for (index, piece) in self.0.iter().enumerate() {
            let is_literal = index % 2 == 0;
            key += if is_literal {
                piece
            } else {
                cell(row, piece.trim())?
            };
        }
        Ok(key)
    }
}

/// Whether a template means this column by `name`. A header may be written as a comment, as in `#ISO`.
pub fn is_column(column: &str, name: &str) -> bool {
    let uncommented = column.trim_start_matches('#').trim_start();
    [column, uncommented]
        .iter()
        .any(|it| it.to_lowercase() == name.to_lowercase())
}

/// A column with exactly this name is preferred to one that differs in case.
fn cell<'a>(row: &'a [(String, String)], name: &str) -> Result<&'a str, String> {
    let exact = row.iter().find(|(column, _)| column == name);
    let any_case = || {
        row.iter()
            .find(|(column, _)| column.to_lowercase() == name.to_lowercase())
    };
    let commented = || row.iter().find(|(column, _)| is_column(column, name));
    match exact.or_else(any_case).or_else(commented) {
        Some((_, cell)) if !cell.trim().is_empty() => Ok(cell),
        _ => Err(format!("there is no {name} for the key")),
    }
}
