//! Results that can be shown both as tables and as SVG plots.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::contender::Contender;
use crate::lab::{highest, lowest};
use crate::table::{Table, latency};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const FONT: &str = "sans-serif";
const WIDTH: u32 = 960;
const PANEL_HEIGHT: u32 = 250;
const HEADER_HEIGHT: u32 = 66;
/// A line with more points than this is a time series: it gets no markers, and few labels.
const FEW: usize = 12;

/// What a panel's figures are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A ratio, near 1.
    Ratio,
    /// Megabytes a second.
    Megabytes,
    /// Operations a second.
    Operations,
    /// Microseconds, on a logarithmic axis.
    Micros,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Ratio => format!("{value:.2}"),
            Self::Megabytes => format!("{value:.0} MB/s"),
            Self::Operations if value < 1e4 => format!("{value:.0}"),
            Self::Operations => format!("{:.0}k", value / 1e3),
            Self::Micros => latency(value),
        }
    }
}

/// One figure for each scheduler at each point.
pub struct Panel {
    /// What the figures are.
    pub title: String,
    /// Their unit.
    pub unit: Unit,
    /// What varies along the axis, for lines. Without it the points are groups of bars.
    pub axis: Option<&'static str>,
    /// The points' names. They are evenly spaced.
    pub points: Vec<String>,
    /// Each scheduler's figures.
    pub series: Vec<(Label, Vec<f64>)>,
}

/// Panels that belong together.
pub struct Figure {
    /// The stem of its file's name.
    pub name: &'static str,
    /// Its heading.
    pub title: String,
    /// Its panels, from the top. They have the same series.
    pub panels: Vec<Panel>,
}

/// How a series is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// Its name.
    pub title: &'static str,
    /// Red, green and blue.
    pub colour: [u8; 3],
}

impl Label {
    fn colour(self) -> RGBColor {
        let [red, green, blue] = self.colour;
        RGBColor(red, green, blue)
    }
}

impl From<Contender> for Label {
    fn from(contender: Contender) -> Self {
        // Okabe and Ito's palette, which colour-blind readers can tell apart.
        let colour = match contender {
            Contender::Fifo => [153, 153, 153],
            Contender::Reflex => [230, 159, 0],
            Contender::Parda => [204, 121, 167],
            Contender::Flashfq => [0, 158, 115],
            Contender::Paper => [86, 180, 233],
            Contender::Adaptive => [0, 60, 140],
        };
        Self { title: contender.title(), colour }
    }
}

impl Figure {
    /// Its panels as Markdown tables.
    pub fn tables(&self) -> String {
        let panels =
            self.panels.iter().map(|panel| format!("{}\n\n{}\n", panel.title, panel.table()));
        format!("## {}\n\n{}", self.title, panels.collect::<String>())
    }

    /// Writes it as SVG.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn draw(&self, path: &Path) -> Result<()> {
        let height = HEADER_HEIGHT + PANEL_HEIGHT * self.panels.len() as u32;
        let root = SVGBackend::new(path, (WIDTH, height)).into_drawing_area();
        root.fill(&WHITE)?;
        let (header, body) = root.split_vertically(HEADER_HEIGHT);
        header.draw(&Text::new(&*self.title, (16, 12), (FONT, 22, FontStyle::Bold).into_font()))?;
        let legend = self.panels.iter().take(1).flat_map(|panel| &panel.series);
        for (x, (label, _)) in (16..).step_by(150).zip(legend) {
            header.draw(&Rectangle::new([(x, 43), (x + 14, 57)], label.colour().filled()))?;
            header.draw(&Text::new(label.title, (x + 20, 44), (FONT, 16)))?;
        }
        for (panel, area) in self.panels.iter().zip(body.split_evenly((self.panels.len(), 1))) {
            panel.draw(&area)?;
        }
        Ok(root.present()?)
    }
}

impl Panel {
    fn labelled(&self) -> impl Iterator<Item = (usize, &String)> {
        let count = self.points.len();
        self.points.iter().enumerate().step_by(if count > FEW { count / 10 } else { 1 })
    }

    fn table(&self) -> Table {
        let names = self.series.iter().map(|series| series.0.title);
        let mut table = Table::new([self.axis.unwrap_or("")].into_iter().chain(names));
        for (index, point) in self.labelled() {
            let cells = self.series.iter().map(|series| self.unit.show(series.1[index]));
            table.row([point.clone()].into_iter().chain(cells));
        }
        table
    }

    /// Where a value lies on the vertical axis.
    fn height(&self, value: f64) -> f64 {
        if self.unit == Unit::Micros { value.log10() } else { value }
    }

    fn heights(&self) -> Range<f64> {
        let values = self.series.iter().flat_map(|series| &series.1);
        let all: Vec<_> = values.map(|&v| self.height(v)).filter(|h| h.is_finite()).collect();
        let top = highest(all.iter().copied());
        match self.unit {
            Unit::Micros => (lowest(all) - 0.05).floor()..(top + 0.2).max(top.ceil()),
            _ => 0.0..top * 1.12,
        }
    }

    fn draw(&self, area: &Area) -> Result<()> {
        let (heights, count) = (self.heights(), self.points.len());
        area.draw(&Text::new(&*self.title, (16, 10), (FONT, 18)))?;
        let mut chart = ChartBuilder::on(area)
            .margin_top(36)
            .margin_right(20)
            .x_label_area_size(if self.axis.is_some() { 44 } else { 28 })
            .y_label_area_size(90)
            .build_cartesian_2d(-0.5..count as f64 - 0.5, heights.clone())?;
        let (ticks, label): (_, &dyn Fn(&f64) -> String) = match self.unit {
            Unit::Micros => {
                let decades = (heights.end - heights.start) as usize;
                (decades + 1, &|&height| {
                    latency(10_f64.powf(height)).replace(".00", "").replace(".0", "")
                })
            }
            unit => (6, &move |&height| unit.show(height)),
        };
        chart
            .configure_mesh()
            .disable_x_mesh()
            .x_labels(0)
            .x_desc(self.axis.unwrap_or(""))
            .y_labels(ticks)
            .y_label_formatter(label)
            .max_light_lines(0)
            .label_style((FONT, 15))
            .draw()?;
        let centred = |size, v| TextStyle::from((FONT, size)).pos(Pos::new(HPos::Center, v));
        chart.draw_series(self.labelled().map(|(index, point)| {
            EmptyElement::at((index as f64, heights.start))
                + Text::new(point.clone(), (0, 8), centred(15, VPos::Top))
        }))?;
        let width = 0.9 / self.series.len() as f64;
        for (place, (label, values)) in self.series.iter().enumerate() {
            let at = |(index, &value)| {
                (index as f64, self.height(value).clamp(heights.start, heights.end))
            };
            let (points, colour) = (values.iter().enumerate().map(at), label.colour());
            if self.axis.is_some() {
                let stroke = if *label == Contender::Adaptive.into() { 3 } else { 2 };
                let line = LineSeries::new(points, colour.filled().stroke_width(stroke));
                chart.draw_series(line.point_size(if count > FEW { 0 } else { 3 }))?;
                continue;
            }
            for ((x, y), &value) in points.zip(values) {
                let left = x - 0.45 + width * place as f64;
                let corners = [(left, heights.start), (left + 0.92 * width, y)];
                chart.draw_series([Rectangle::new(corners, colour.filled())])?;
                let text = match self.unit {
                    Unit::Micros if value < 1e3 => format!("{:.2}", value / 1e3),
                    Unit::Micros if value < 1e4 => format!("{:.1}", value / 1e3),
                    Unit::Micros => format!("{:.0}", value / 1e3),
                    unit => unit.show(value),
                };
                let above = Text::new(text, (0, -2), centred(13, VPos::Bottom));
                chart.draw_series([EmptyElement::at((left + 0.46 * width, y)) + above])?;
            }
        }
        Ok(())
    }
}
