//! Keeps a spreadsheet from running an exported cell as a formula.

use std::borrow::Cow;

/// Puts an apostrophe before a cell that a spreadsheet would run. A cell that already looks escaped
/// gets one too, so that [`unescape`] is the exact inverse.
pub fn escape(cell: &str) -> Cow<'_, str> {
    if is_formula(cell.trim_start_matches('\'')) {
        format!("'{cell}").into()
    } else {
        cell.into()
    }
}

pub fn unescape(cell: &mut String) {
    if cell.starts_with('\'') && is_formula(cell.trim_start_matches('\'')) {
        cell.remove(0);
    }
}

fn is_formula(cell: &str) -> bool {
    let is_negative_number = cell.strip_prefix('-').is_some_and(|rest| {
        rest.parse::<f64>().is_ok()
            && rest
                .bytes()
                .all(|byte| byte.is_ascii_digit() || byte == b'.')
    });
    !is_negative_number
        && (cell.starts_with(['\t', '\r'])
            || cell
                .trim_start()
                .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']))
}
