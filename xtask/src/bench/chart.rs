//! The benchmark's ratios as bars on a logarithmic scale.

use crate::toolchain::work_folder;
use anyhow::Result;

const ROW: usize = 26;
/// Where a ratio of 1 stands, and how far away 10 does.
const ORIGIN: f64 = 430.0;
const DECADE: f64 = 140.0;

fn x(ratio: f64) -> f64 {
    ORIGIN + DECADE * ratio.log10()
}

/// Each row is a measure, and how many times faster we are.
pub fn save(ratios: &[(String, f64)]) -> Result<()> {
    let bottom = ROW * (ratios.len() + 1) + 10;
    let mut shapes = vec![format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="820" height="{}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="10" y="18" font-weight="bold">Times faster than TimescaleDB</text>"#,
        bottom + 20
    )];
    for tick in [1.0, 10.0, 100.0] {
        shapes.push(format!(
            r#"<path d="M{0} 30V{bottom}" stroke="silver"/><text x="{0}" y="{1}" text-anchor="middle">{tick}</text>"#,
            x(tick),
            bottom + 14
        ));
    }
    for (row, (name, ratio)) in ratios.iter().enumerate() {
        let (y, colour) =
            (ROW * (row + 1) + 20, if *ratio >= 1.0 { "steelblue" } else { "darkorange" });
        shapes.push(format!(
            r#"<text x="10" y="{0}">{name}</text><path d="M{ORIGIN} {y}H{1:.1}" stroke="{colour}" stroke-width="14"/><text x="{2:.1}" y="{0}">{3}</text>"#,
            y + 4,
            x(*ratio),
            x(ratio.max(1.0)) + 6.0,
            super::figure(*ratio),
        ));
    }
    let path = work_folder()?.join("performance.svg");
    std::fs::write(&path, shapes.join("\n") + "\n</svg>\n")?;
    println!("\nThe chart is in {}.", path.display());
    Ok(())
}
