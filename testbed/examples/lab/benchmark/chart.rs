//! Draws each measure that has a target as a share of upstream's.

use super::results::{Results, figure};

const LABELS: f64 = 390.0;
/// The width of upstream's bar.
const WHOLE: f64 = 260.0;
const ROW: f64 = 26.0;
const TOP: f64 = 48.0;

pub fn draw(results: &Results) -> String {
    let rows = results
        .0
        .iter()
        .filter_map(|row| Some((row, row.ratio()?, row.target?)));
    let mut body = String::new();
    let mut y = TOP;
    for (row, ratio, target) in rows {
        let colour = if ratio <= target {
            "#1a6fb5"
        } else {
            "#c8401e"
        };
        let (bar, mark, text_y) = (
            (ratio.min(1.2) * WHOLE).max(1.0),
            LABELS + target * WHOLE,
            y + 13.0,
        );
        let [ours, theirs] = [0, 1].map(|program| row.median(program).unwrap_or_default());
        body += &format!(
            r##"<text x="{}" y="{text_y}" text-anchor="end">{}</text>
<rect x="{LABELS}" y="{y}" width="{WHOLE}" height="17" fill="#dfe3e8"/>
<rect x="{LABELS}" y="{y}" width="{bar:.1}" height="17" fill="{colour}"/>
<rect x="{mark:.1}" y="{}" width="1.5" height="21" fill="#222"/>
<text x="{}" y="{text_y}"><tspan font-weight="bold">{}</tspan> ({ours} against {theirs})</text>
"##,
            LABELS - 10.0,
            row.name,
            y - 2.0,
            LABELS + WHOLE * 1.2 + 6.0,
            figure(ratio),
        );
        y += ROW;
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 980 {}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="490" y="26" text-anchor="middle" font-size="15">Ours as a share of upstream (grey). Shorter is better; the line marks the target.</text>
{body}</svg>
"##,
        y + 12.0
    )
}
