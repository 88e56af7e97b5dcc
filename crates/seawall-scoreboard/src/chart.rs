//! The scoreboard as a chart, with a row for each scenario.

use std::path::Path;

use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};
use tower::BoxError;

const FONT: (&str, u32) = ("sans-serif", 14);
const NOTHING: RGBColor = RGBColor(213, 94, 0);
const SEAWALL: RGBColor = RGBColor(0, 114, 178);
const BEST: RGBColor = RGBColor(215, 215, 215);
/// In pixels. The rows are in two columns.
const ROW: i32 = 19;
const TOP: i32 = 56;
const LABEL: i32 = 205;
const BAR: i32 = 240;
const COLUMN: i32 = LABEL + BAR + 25;

/// Takes each scenario's name, and its shares with nothing, with seawall and at best.
pub(super) fn draw(rows: &[(&str, [f64; 3])], file: &Path) -> Result<(), BoxError> {
    let per_column = rows.len().div_ceil(2);
    let size = (2 * COLUMN as u32, (TOP + ROW * per_column as i32 + 6) as u32);
    let page = SVGBackend::new(file, size).into_drawing_area();
    page.fill(&WHITE)?;
    let text = |text: &str, at, side| {
        page.draw_text(text, &TextStyle::from(FONT).pos(Pos::new(side, VPos::Center)), at)
    };

    text("Callers answered in time", (10, 14), HPos::Left)?;
    for (x, color, name) in
        [(220, NOTHING, "nothing"), (320, SEAWALL, "seawall"), (420, BEST, "the best possible")]
    {
        page.draw(&Circle::new((x, 14), 5, color.filled()))?;
        text(name, (x + 10, 14), HPos::Left)?;
    }
    for (column, rows) in (0..).zip(rows.chunks(per_column)) {
        let x = |share: f64| column * COLUMN + LABEL + (share * f64::from(BAR)) as i32;
        for (share, name) in [(0.0, "0"), (0.5, "50%"), (1.0, "100%")] {
            text(name, (x(share), TOP - ROW), HPos::Center)?;
        }
        for (y, (name, [nothing, seawall, best])) in (TOP..).step_by(ROW as usize).zip(rows) {
            text(name, (x(0.0) - 10, y), HPos::Right)?;
            page.draw(&Rectangle::new([(x(0.0), y - 6), (x(*best), y + 6)], BEST.filled()))?;
            page.draw(&Circle::new((x(*nothing), y), 6, NOTHING.filled()))?;
            page.draw(&Circle::new((x(*seawall), y), 4, SEAWALL.filled()))?;
        }
    }
    Ok(page.present()?)
}
