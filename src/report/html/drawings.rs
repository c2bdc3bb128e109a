//! The report's pictures, as SVG.

use std::fmt::Write;

use indicatif::HumanBytes;

use super::number;
use crate::optimize::measure::{HeatMap, HotFunction};

/// The number of shades of heat. `style.css` must have a colour for each.
const LEVELS: usize = 8;
/// A heat map's size in cells. The bytes per cell are chosen so that the hot code fits.
const COLUMNS: u64 = 128;
const MOST_ROWS: u64 = 64;
/// A function's drawing shows at most this many blocks: the entry, and the hottest of the rest.
const BLOCKS_SHOWN: usize = 24;
/// The height of a block's row, in pixels.
const ROW_HEIGHT: usize = 26;

/// The shade for `weight`, where `most` gets the hottest. Each shade stands for a quarter of the weight of the one
/// above.
fn level(weight: u64, most: u64) -> usize {
    (LEVELS - 1).saturating_sub((most / weight.max(1)).max(1).ilog2() as usize / 2)
}

/// Draws the heat maps from before and after. Both have the same scale, so their areas show how widely the hot code is
/// spread.
pub fn heat_maps(maps: &[HeatMap; 2]) -> String {
    let extent = |map: &HeatMap| {
        let end = map.spans.iter().map(|span| span.address + u64::from(span.size)).max().unwrap_or(0);
        end - map.spans.first().map_or(0, |first| first.address)
    };
    let cell = (maps.iter().map(extent).max().unwrap_or(0) / (COLUMNS * MOST_ROWS) + 1).next_power_of_two().max(16);
    let buckets = maps.each_ref().map(|map| map.buckets(cell));
    let most = buckets.iter().flatten().map(|&(_, weight)| weight).max().unwrap_or(0);
    let mut text = format!(
        "<h2>Where the code runs</h2><p>A cell is {}, and each shade runs four times as much as the one before.</p>\
         <div class=pair>",
        HumanBytes(cell)
    );
    for ((map, buckets), when) in maps.iter().zip(&buckets).zip(["Before", "After"]) {
        let (first, mut paths) = (buckets.first().map_or(0, |first| first.0), [const { String::new() }; LEVELS]);
        for &(address, weight) in buckets {
            let index = (address - first) / cell;
            let _ = write!(paths[level(weight, most)], "M{} {}h1v1h-1z", index % COLUMNS, index / COLUMNS);
        }
        let rows = buckets.last().map_or(0, |last| (last.0 - first) / cell / COLUMNS) + 1;
        let paths = paths.iter().enumerate().map(|(level, path)| format!("<path class=h{level} d='{path}'/>"));
        let _ = write!(
            text,
            "<figure><figcaption>{when}: spread over {}</figcaption>\
             <svg class=map role=img aria-label='{when}' viewBox='0 0 {COLUMNS} {rows}'>{}</svg></figure>",
            HumanBytes(extent(map)),
            paths.collect::<String>()
        );
    }
    text + "</div>\n"
}

/// Draws a function's hottest blocks, one on each row, and the edges between them.
pub fn control_flow(function: &HotFunction) -> String {
    let blocks = &function.blocks;
    let mut shown: Vec<_> = (0..blocks.len()).collect();
    shown.sort_by_key(|&position| (position != 0, std::cmp::Reverse(blocks[position].before.count)));
    shown.truncate(BLOCKS_SHOWN);
    shown.sort_unstable();
    let most = blocks.iter().map(|block| block.before.count).max().unwrap_or(0);
    let mut text = format!("<svg class=cfg width=680 height={}>", shown.len() * ROW_HEIGHT + 4);
    for (row, &position) in shown.iter().enumerate() {
        let (block, top) = (&blocks[position], row * ROW_HEIGHT + 2);
        for &(to, count) in &block.successors {
            let Ok(to_row) = shown.binary_search(&(to as usize)) else { continue };
            let (from_y, to_y, bulge) =
                (top + 14, to_row * ROW_HEIGHT + 7, 16 + 114 * row.abs_diff(to_row) / BLOCKS_SHOWN);
            let path = match to as usize {
                to if to == position + 1 => format!("M340 {}v8", top + 18),
                to if to > position => format!("M130 {from_y}C{0} {from_y} {0} {to_y} 130 {to_y}", 130 - bulge),
                _ => format!("M550 {from_y}C{0} {from_y} {0} {to_y} 550 {to_y}", 550 + bulge),
            };
            let width = 0.5 + 3.5 * (count as f64 / most.max(1) as f64).min(1.0);
            let _ = write!(text, "<path d='{path}' stroke-width={width:.1}><title>{}</title></path>", number(count));
        }
        let class =
            if block.before.count == 0 { "cold".into() } else { format!("h{}", level(block.before.count, most)) };
        let _ = write!(
            text,
            "<rect x=130 y={top} width=420 height=18 rx=3 /><rect class={class} x=130 y={top} width=14 height=18 rx=3 />\
             <text x=152 y={0}>{1:#x}, {2} bytes{3}</text><text class=count x=544 y={0}>{4}</text>",
            top + 13,
            block.before.address,
            block.before.size,
            if block.is_split_off { ", split off" } else { "" },
            number(block.before.count),
        );
    }
    let hidden = blocks.len() - shown.len();
    text + "</svg>" + &if hidden > 0 { format!("<p>{hidden} cooler blocks are not shown.</p>") } else { String::new() }
}
