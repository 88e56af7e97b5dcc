//! A chart of each scenario over time: the origin's load above, and the callers answered below.

use std::{path::Path, time::Duration};

use plotters::{coord::Shift, prelude::*};
use tower::BoxError;

use crate::{measurement::Measurement, report::Comparison, run::Side};

const STEP: Duration = Duration::from_millis(200);
const COLUMN: (u32, u32) = (310, 460);
const FONT: &str = "sans-serif";
const WITHOUT: RGBColor = RGBColor(213, 94, 0);
const WITH: RGBColor = RGBColor(0, 114, 178);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
/// Seconds, and a figure for the step around them.
type Line = Vec<(f64, f64)>;

/// Writes an SVG file with a column for each scenario.
pub fn draw(comparisons: &[Comparison], file: &Path) -> Result<(), BoxError> {
    let size = (COLUMN.0 * comparisons.len() as u32, COLUMN.1);
    let page = SVGBackend::new(file, size).into_drawing_area();
    page.fill(&WHITE)?;
    let columns = page.split_evenly((1, comparisons.len()));
    for (index, (Comparison { name, without, with, .. }, column)) in
        comparisons.iter().zip(columns).enumerate()
    {
        let panels = column.titled(name, (FONT, 20))?.split_evenly((2, 1));
        let sides = [without, with];
        panel(&panels[0], "origin calls a second", sides.map(origin_load), index == 0)?;
        panel(&panels[1], "callers answered, %", sides.map(answered), false)?;
    }
    Ok(page.present()?)
}

fn panel(area: &Area<'_>, title: &str, lines: [Line; 2], has_legend: bool) -> Result<(), BoxError> {
    let most = |of: fn(&(f64, f64)) -> f64| lines.iter().flatten().map(of).fold(1.0, f64::max);
    let mut chart = ChartBuilder::on(area)
        .margin(8)
        .x_label_area_size(36)
        .y_label_area_size(52)
        .build_cartesian_2d(0.0..most(|point| point.0), 0.0..most(|point| point.1) * 1.05)?;
    let whole = |figure: &f64| format!("{figure:.0}");
    let mut mesh = chart.configure_mesh();
    mesh.disable_x_mesh().max_light_lines(0).x_labels(5).y_labels(5).label_style((FONT, 14));
    mesh.x_desc("seconds").y_desc(title).y_label_formatter(&whole).draw()?;

    // The wider line goes first, so that both show where they agree.
    let styles = [(Side::Without, WITHOUT.stroke_width(4)), (Side::With, WITH.stroke_width(2))];
    for (line, (side, style)) in lines.into_iter().zip(styles) {
        let series = chart.draw_series(LineSeries::new(line, style))?.label(side.to_string());
        series.legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    if has_legend {
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperRight)
            .label_font((FONT, 14))
            .background_style(WHITE)
            .draw()?;
    }
    Ok(())
}

fn origin_load(run: &Measurement) -> Line {
    over_time(run, |within| {
        Some(run.origin_calls.iter().filter(|at| within(**at)).count() as f64 / STEP.as_secs_f64())
    })
}

fn answered(run: &Measurement) -> Line {
    over_time(run, |within| {
        let calls: Vec<_> = run.calls.iter().filter(|call| within(call.start)).collect();
        let answered = calls.iter().filter(|call| call.reply.is_answer()).count();
        (!calls.is_empty()).then(|| 100.0 * answered as f64 / calls.len() as f64)
    })
}

fn over_time(run: &Measurement, figure: impl Fn(&dyn Fn(Duration) -> bool) -> Option<f64>) -> Line {
    let end = run.calls.last().map_or(Duration::ZERO, |call| call.start);
    let starts = (0..).map(|step| STEP * step).take_while(|start| *start <= end);
    let point = |start: Duration| {
        let figure = figure(&|at| (start..start + STEP).contains(&at))?;
        Some(((start + STEP / 2).as_secs_f64(), figure))
    };
    starts.filter_map(point).collect()
}
