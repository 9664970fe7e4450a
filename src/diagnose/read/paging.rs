//! Reads every page of a listing.

/// A listing is given up after this many pages: 50,000 functions, or more of anything else.
pub(super) const MAX_PAGES: usize = 1000;

/// Collects the `$items` of every page of a listing. `None`, with a gap noted, if one cannot be read.
macro_rules! list {
    ($inspection:expr, $action:expr, $call:expr, $operation:expr, $set_token:ident, $token:ident, $items:ident) => {
        async {
            let mut all = Vec::new();
            let mut token = None;
            for _ in 0..$crate::diagnose::read::paging::MAX_PAGES {
                let page = send!($call, $operation.$set_token(token.clone())).await;
                let page = $inspection.ok_or_gap($action, page)?;
                all.extend_from_slice(page.$items());
                token = page.$token.filter(|token| !token.is_empty());
                if token.is_none() {
                    return Some(all);
                }
            }
            $inspection.record_gap($action, "has too many pages");
            None
        }
    };
}

pub(super) use list;
