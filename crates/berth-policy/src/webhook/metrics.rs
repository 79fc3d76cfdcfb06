use std::collections::BTreeMap;

use std::time::Duration;

use super::respond::Phase;
use parking_lot::Mutex;

const BUCKETS: [f64; 7] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, f64::INFINITY];

#[derive(Default)]
pub(super) struct Metrics(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    reviews: BTreeMap<(Phase, &'static str), u64>,
    within: [u64; BUCKETS.len()],
    seconds: f64,
}

impl Metrics {
    pub(super) fn record(&self, phase: Phase, result: &'static str, took: Duration) {
        let mut counts = self.0.lock();
        *counts.reviews.entry((phase, result)).or_default() += 1;
        counts.seconds += took.as_secs_f64();
        counts
            .within
            .iter_mut()
            .zip(BUCKETS)
            .for_each(|(count, bound)| *count += u64::from(took.as_secs_f64() <= bound));
    }

    /// In Prometheus' text format.
    pub(super) fn render(&self) -> String {
        let counts = self.0.lock();
        let mut text = "# TYPE berth_policy_reviews_total counter\n".to_owned();
        for ((phase, result), count) in &counts.reviews {
            let phase = if *phase == Phase::Mutate { "mutate" } else { "validate" };
            text += &format!("berth_policy_reviews_total{{phase=\"{phase}\",result=\"{result}\"}} {count}\n");
        }
        text += "# TYPE berth_policy_review_seconds histogram\n";
        for (count, bound) in counts.within.iter().zip(BUCKETS) {
            let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".to_owned() };
            text += &format!("berth_policy_review_seconds_bucket{{le=\"{bound}\"}} {count}\n");
        }
        let (sum, count) = (counts.seconds, counts.reviews.values().sum::<u64>());
        text + &format!("berth_policy_review_seconds_sum {sum}\nberth_policy_review_seconds_count {count}\n")
    }
}
