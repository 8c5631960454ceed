//! The pieces of HTML and SVG that the report is made of.

/// A rectangle, by its top left corner and its size.
pub struct Rect {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

/// A bar with a CSS class and a tooltip. Even what took no time is drawn wide enough to see.
pub fn bar(class: &str, rect: Rect, tooltip: &str) -> String {
    let Rect {
        x,
        y,
        width,
        height,
    } = rect;
    let width = width.max(1.5);
    format!(
        "<rect class={class} x={x:.1} y={y:.1} width={width:.1} height={height:.1}>\
         <title>{tooltip}</title></rect>"
    )
}

/// A legend, from pairs of a CSS class and its meaning.
pub fn legend<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let entries: String = entries
        .into_iter()
        .map(|(class, words)| format!("<li><i class={class}></i>{words}"))
        .collect();
    format!("<ul class=legend>{entries}</ul>")
}

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
