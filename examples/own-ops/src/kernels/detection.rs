use opsmith::kernels::prelude::*;

pub fn nms<T: Float>(cpu: &Cpu, boxes: View<T>, scores: View<T>, iou_threshold: f64, kept: LateOut<i64>) -> Result<()> {
    let (boxes, scores) = (packed::<f64>(cpu, boxes)?, packed::<f64>(cpu, scores)?);
    ensure!(!scores.iter().any(|score| score.is_nan()), Argument, "`scores` holds NaN, which has no rank");
    let (boxes, _) = boxes.as_chunks();
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let mut chosen: Vec<i64> = Vec::new();
    for candidate in order {
        if !chosen.iter().any(|&earlier| overlap(boxes[earlier as usize], boxes[candidate]) > iou_threshold) {
            chosen.push(candidate as i64);
        }
    }
    kept.allocate(&[chosen.len()])?.copy_from_slice(&chosen);
    Ok(())
}

/// The area that two boxes share, as a part of the area that they cover.
fn overlap(a: [f64; 4], b: [f64; 4]) -> f64 {
    let area = |[left, top, right, bottom]: [f64; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}
