//! Keeps a call's slot for as long as its response is streaming.

use std::mem;
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, ready};

use aws_smithy_types::body::SdkBody;
use http_body::{Body, Frame, SizeHint};

use crate::guard::call_state::Slot;

/// Where a body that is still being read keeps a slot. It is gone once the body has ended.
pub(super) type SlotHolder = Weak<OnceLock<Option<Slot>>>;

/// Gives `body` a holder, unless it has already arrived in full.
pub(super) fn add_holder(body: &mut SdkBody) -> SlotHolder {
    if !body.is_streaming() {
        return SlotHolder::new();
    }
    let slot = Arc::default();
    let holder = Arc::downgrade(&slot);
    let inner = mem::replace(body, SdkBody::taken());
    *body = SdkBody::from_body_1_x(SlotHoldingBody { inner, slot: Some(slot) });
    holder
}

#[pin_project::pin_project]
struct SlotHoldingBody {
    #[pin]
    inner: SdkBody,
    slot: Option<Arc<OnceLock<Option<Slot>>>>,
}

impl Body for SlotHoldingBody {
    type Data = bytes::Bytes;
    type Error = aws_smithy_types::body::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        let this = self.project();
        let frame = ready!(this.inner.poll_frame(cx));
        if !matches!(frame, Some(Ok(_))) {
            *this.slot = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        Body::is_end_stream(&self.inner)
    }

    fn size_hint(&self) -> SizeHint {
        Body::size_hint(&self.inner)
    }
}
