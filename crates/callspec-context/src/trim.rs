//! The ways to shorten a request that need no model.

use callspec_core::{History, Item, Omission, Part, Result};

use crate::view::View;

/// What a result keeps, however little room there is.
const MIN_RESULT_BYTES: usize = 200;
/// For the words that say that a result was cut.
const MARK_BYTES: usize = 100;

/// If the earlier attachments exceed `limit`, puts a note in place of the oldest. Returns whether
/// it did.
pub(crate) async fn old_attachments(view: &mut View, limit: u64) -> Result<bool> {
    let pinned = view.pinned();
    let old = view.items().iter().enumerate().take(view.newest_start());
    let sizes: Vec<(usize, u64)> = old
        .map(|(index, item)| (index, item.attachment_bytes()))
        .filter(|(index, bytes)| *bytes > 0 && !pinned.contains(index))
        .collect();
    let mut total: u64 = sizes.iter().map(|(_, bytes)| bytes).sum();
    if total <= limit {
        return Ok(false);
    }
    // Down to half, so that the start of the request does not change with every new one.
    let mut going = Vec::new();
    for (index, bytes) in sizes {
        let is_newest = bytes == total;
        if total <= limit / 2 || is_newest && total <= limit {
            break;
        }
        total -= bytes;
        going.push(index);
    }
    // The session's own go first and by themselves, so that this can be committed.
    let session = view.session_items();
    let (of_session, others): (Vec<_>, Vec<_>) = going.iter().partition(|index| **index < session);
    for going in [of_session, others] {
        remove_attachments(view, &going).await?;
    }
    view.abridger.report_omission(Omission::Attachments);
    Ok(true)
}

/// Puts a note in place of the attachments of the newest results. Returns whether there were any.
pub(crate) async fn attachments_of_results(view: &mut View) -> Result<bool> {
    let Some((index, _)) = newest_results(view).filter(|(_, item)| item.attachment_bytes() > 0)
    else {
        return Ok(false);
    };
    remove_attachments(view, &[index]).await?;
    view.abridger.report_omission(Omission::PartOfResult);
    Ok(true)
}

/// Cuts the longest of the newest results, until the request has about `target` tokens.
pub(crate) async fn results(view: &mut View, target: u64) -> Result<()> {
    let Some((index, item)) = newest_results(view) else {
        return Ok(());
    };
    let total = view.items().estimated_tokens();
    let others = total - item.estimated_tokens();
    let longest = item.tool_results().map(|result| result.text.len()).max();
    let mut max_bytes = longest.unwrap_or_default();
    let mut shortened = item.clone();
    while view
        .request
        .tokens_with(others + shortened.estimated_tokens())
        > target
        && max_bytes > MIN_RESULT_BYTES
    {
        max_bytes = (max_bytes / 8 * 7).max(MIN_RESULT_BYTES);
        shortened = cut_results(item, max_bytes);
    }
    if shortened == *item {
        return Ok(());
    }
    let mut start = view.items().slice(0..index);
    start.push(shortened);
    view.abridger.report_omission(Omission::PartOfResult);
    view.replace_start(index + 1, start).await
}

fn newest_results(view: &View) -> Option<(usize, &Item)> {
    let mut newest = view.items().iter().enumerate().skip(view.newest_start());
    newest.find(|(_, item)| item.tool_results().next().is_some())
}

fn cut_results(item: &Item, max_bytes: usize) -> Item {
    let mut item = item.clone();
    for part in &mut item.parts {
        if let Part::ToolResult(result) = part
            && result.text.len() > max_bytes + MARK_BYTES
        {
            result.cut(max_bytes);
        }
    }
    item
}

/// `places` are in order.
async fn remove_attachments(view: &mut View, places: &[usize]) -> Result<()> {
    let mut start = History::new();
    let mut end = 0;
    for (index, item) in view.items().iter().enumerate() {
        if places.contains(&index)
            && let Some(without) = item.without_attachments(|_| true)
        {
            start.append(&view.items().slice(end..index));
            start.push(without);
            end = index + 1;
        }
    }
    if end == 0 {
        return Ok(());
    }
    view.replace_start(end, start).await
}
