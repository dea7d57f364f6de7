//! Renders points, grid cells and clusters as SVG.

use std::fmt::{self, Formatter};
use std::ops::Range;

use weir_geo::Metric;

const PLOT_WIDTH: f64 = 1000.0;
const MIN_IMAGE_WIDTH: f64 = 520.0;
const MARGIN: f64 = 56.0;
const MIN_TICK_SPACING: f64 = 80.0;
const MAX_TICK_COUNT: u32 = 20;
const COLORS: [&str; 10] = [
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7b3294", "#8c6d31",
    "#a6a600", "#555555",
];

#[derive(Clone, Copy, PartialEq)]
pub struct Point {
    pub latitude: f64,
    pub longitude: f64,
}

impl Point {
    fn offset_by(self, degrees: f64) -> Self {
        Self {
            latitude: self.latitude + degrees,
            longitude: self.longitude + degrees,
        }
    }
}

/// How the results are drawn.
pub enum Overlay {
    None,
    /// Each result is the south-west corner of a grid cell, or with `is_centered` its center.
    Grid {
        size: f64,
        is_centered: bool,
    },
    /// Each result is a centroid, and colors the input points that are nearest to it.
    Clusters(Metric),
}

/// The content of a plot. `Display` writes the SVG document.
pub struct Scene<'a> {
    pub input: &'a [Point],
    /// The number of input points before sampling.
    pub total_input_count: u64,
    pub results: &'a [Point],
    pub overlay: Overlay,
}

impl fmt::Display for Scene<'_> {
    fn fmt(&self, svg: &mut Formatter<'_>) -> fmt::Result {
        let cells = self.list_grid_cells();
        let mut visible_points = [self.input, self.results].concat();
        for cell in &cells {
            visible_points.extend([cell.corner, cell.corner.offset_by(cell.size)]);
        }
        let viewport = Viewport::enclosing(&visible_points);
        self.write_header(&viewport, svg)?;
        viewport.write_axes(svg)?;
        for cell in &cells {
            let x = viewport.to_x(cell.corner.longitude);
            let y = viewport.to_y(cell.corner.latitude + cell.size);
            let side = (cell.size * viewport.pixels_per_degree).max(0.5);
            write!(
                svg,
                r#"<rect x="{x:.1}" y="{y:.1}" width="{side:.1}" height="{side:.1}" "#
            )?;
            writeln!(svg, r##"fill="#fdebc6" stroke="#e69f00"/>"##)?;
        }
        self.write_points(&viewport, svg)?;
        if let Overlay::Clusters(_) = self.overlay {
            self.write_centroids(&viewport, svg)?;
        }
        writeln!(svg, "</svg>")
    }
}

#[derive(PartialEq)]
struct GridCell {
    /// The south-west corner.
    corner: Point,
    size: f64,
}

impl Scene<'_> {
    fn list_grid_cells(&self) -> Vec<GridCell> {
        let Overlay::Grid { size, is_centered } = self.overlay else {
            return Vec::new();
        };
        let offset = if is_centered { -size / 2.0 } else { 0.0 };
        let mut cells: Vec<_> = self
            .results
            .iter()
            .map(|point| GridCell {
                corner: point.offset_by(offset),
                size,
            })
            .collect();
        cells.sort_by(|left, right| {
            let by_latitude = left.corner.latitude.total_cmp(&right.corner.latitude);
            by_latitude.then(left.corner.longitude.total_cmp(&right.corner.longitude))
        });
        cells.dedup();
        cells
    }

    fn write_header(&self, viewport: &Viewport, svg: &mut Formatter<'_>) -> fmt::Result {
        let width = (viewport.get_right_edge() + MARGIN).max(MIN_IMAGE_WIDTH);
        let height = viewport.get_bottom_edge() + MARGIN;
        write!(
            svg,
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0} {height:.0}" "#
        )?;
        writeln!(svg, r#"font-family="sans-serif" font-size="12">"#)?;
        write!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        write!(svg, r#"<text x="{MARGIN}" y="36" font-size="16">"#)?;
        if (self.input.len() as u64) < self.total_input_count {
            write!(svg, "{} of ", self.input.len())?;
        }
        writeln!(
            svg,
            "{} measurements, by latitude and longitude</text>",
            self.total_input_count
        )
    }

    fn write_points(&self, viewport: &Viewport, svg: &mut Formatter<'_>) -> fmt::Result {
        let cluster_indexes = match self.overlay {
            Overlay::Clusters(metric) => weir_geo::nearest(
                &flatten_points(self.input),
                &flatten_points(self.results),
                2,
                metric,
            ),
            _ => vec![0; self.input.len()],
        };
        for (point, cluster_index) in self.input.iter().zip(cluster_indexes) {
            let x = viewport.to_x(point.longitude);
            let y = viewport.to_y(point.latitude);
            let color = COLORS[cluster_index as usize % COLORS.len()];
            writeln!(
                svg,
                r#"<circle cx="{x:.1}" cy="{y:.1}" r="2" fill="{color}" opacity=".6"/>"#
            )?;
        }
        Ok(())
    }

    fn write_centroids(&self, viewport: &Viewport, svg: &mut Formatter<'_>) -> fmt::Result {
        for (centroid, color) in self.results.iter().zip(COLORS.iter().cycle()) {
            let x = viewport.to_x(centroid.longitude);
            let y = viewport.to_y(centroid.latitude);
            write!(
                svg,
                r#"<path d="M{x:.1} {y:.1}m0 -7l7 7l-7 7l-7 -7z" fill="{color}" "#
            )?;
            writeln!(svg, r#"stroke="black" stroke-width="1.5"/>"#)?;
        }
        Ok(())
    }
}

fn flatten_points(points: &[Point]) -> Vec<f64> {
    points
        .iter()
        .flat_map(|point| [point.latitude, point.longitude])
        .collect()
}

/// Maps degrees to pixels, with the same scale on both axes.
struct Viewport {
    latitudes: Range<f64>,
    longitudes: Range<f64>,
    pixels_per_degree: f64,
}

impl Viewport {
    fn enclosing(points: &[Point]) -> Self {
        let get_bounds = |get_coordinate: fn(&Point) -> f64| {
            let min = points.iter().map(get_coordinate).reduce(f64::min);
            let max = points.iter().map(get_coordinate).reduce(f64::max);
            min.unwrap_or(0.0)..max.unwrap_or(0.0)
        };
        let latitudes = get_bounds(|point| point.latitude);
        let longitudes = get_bounds(|point| point.longitude);
        let span = (latitudes.end - latitudes.start)
            .max(longitudes.end - longitudes.start)
            .max(1e-6);
        // Each side gets 3% of padding, and the shorter axis at least a third of the longer one.
        let add_padding = |range: Range<f64>| {
            let padding = (span * 0.03).max((span / 3.0 - (range.end - range.start)) / 2.0);
            range.start - padding..range.end + padding
        };
        Self {
            latitudes: add_padding(latitudes),
            longitudes: add_padding(longitudes),
            pixels_per_degree: PLOT_WIDTH / (span * 1.06),
        }
    }

    fn to_x(&self, longitude: f64) -> f64 {
        MARGIN + (longitude - self.longitudes.start) * self.pixels_per_degree
    }

    fn to_y(&self, latitude: f64) -> f64 {
        MARGIN + (self.latitudes.end - latitude) * self.pixels_per_degree
    }

    fn get_right_edge(&self) -> f64 {
        self.to_x(self.longitudes.end)
    }

    fn get_bottom_edge(&self) -> f64 {
        self.to_y(self.latitudes.start)
    }

    /// Returns the distance between ticks in degrees: 1, 2 or 5 times a power of ten.
    fn choose_tick_step(&self) -> f64 {
        let min_step = MIN_TICK_SPACING / self.pixels_per_degree;
        let magnitude = 10_f64.powf(min_step.log10().floor());
        let candidates = [1.0, 2.0, 5.0, 10.0].map(|factor| factor * magnitude);
        candidates
            .into_iter()
            .find(|&step| step >= min_step)
            .unwrap_or(min_step)
    }

    fn write_axes(&self, svg: &mut Formatter<'_>) -> fmt::Result {
        let right = self.get_right_edge();
        let bottom = self.get_bottom_edge();
        let step = self.choose_tick_step();
        let precision = (-step.log10().floor()).max(0.0) as usize;
        for tick in iter_ticks(&self.latitudes, step) {
            let y = self.to_y(tick);
            write!(
                svg,
                r##"<path d="M{MARGIN} {y:.1}H{right:.1}" stroke="#e4e4e4"/>"##
            )?;
            write!(svg, r#"<text x="50" y="{y:.1}" dy="4" text-anchor="end">"#)?;
            writeln!(svg, "{tick:.precision$}</text>")?;
        }
        for tick in iter_ticks(&self.longitudes, step) {
            let x = self.to_x(tick);
            write!(
                svg,
                r##"<path d="M{x:.1} {MARGIN}V{bottom:.1}" stroke="#e4e4e4"/>"##
            )?;
            write!(
                svg,
                r#"<text x="{x:.1}" y="{bottom:.1}" dy="18" text-anchor="middle">"#
            )?;
            writeln!(svg, "{tick:.precision$}</text>")?;
        }
        Ok(())
    }
}

/// Iterates over the multiples of `step` in `range`.
fn iter_ticks(range: &Range<f64>, step: f64) -> impl Iterator<Item = f64> {
    let first_multiple = (range.start / step).ceil();
    // Adding 0.0 converts -0.0 to 0.0, which prints without a sign.
    (0..MAX_TICK_COUNT)
        .map(move |index| (first_multiple + f64::from(index)) * step + 0.0)
        .filter(|&tick| tick <= range.end)
}
