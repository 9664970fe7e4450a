//! Statistics over chosen periods of a time series.

/// The values at `periods`, of which an unknown series has none.
pub(super) fn values_at<'a>(
    series: &'a [f64],
    periods: &'a [usize],
) -> impl Iterator<Item = f64> + 'a {
    periods.iter().filter_map(|index| series.get(*index).copied())
}

/// The value in one period, or zero if there is none.
pub(super) fn value_at(series: &[f64], period: usize) -> f64 {
    sum(series, &[period])
}

/// Unlike `Iterator::sum`, this gives no negative zero for an empty series.
pub(super) fn sum(series: &[f64], periods: &[usize]) -> f64 {
    values_at(series, periods).fold(0.0, |sum, value| sum + value)
}

pub(super) fn max(series: &[f64], periods: &[usize]) -> f64 {
    values_at(series, periods).fold(0.0, f64::max)
}

pub(super) fn mean(series: &[f64], periods: &[usize]) -> f64 {
    sum(series, periods) / periods.len().max(1) as f64
}

pub(super) fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
}
