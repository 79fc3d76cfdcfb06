//! The release's lock, as the engine takes, breaks and clears it.

use berth_manifest::Diagnostic;
use berth_state::{Holder, Lock, LockOptions};

use crate::{Engine, Error, Event};

impl Engine {
    /// Breaks the lock with this ID, and says whose it was.
    pub async fn unlock(&self, id: &str) -> Result<Holder, Error> {
        let on_wait = |message: &str| self.emit(Event::Note { message });
        let (lock, holder) =
            self.interruptible(async { Ok(Lock::seize(self.store.lease(), id, on_wait).await?) }).await?;
        lock.release().await?;
        Ok(holder)
    }

    pub(crate) async fn acquire_lock(&self, options: LockOptions) -> Result<Lock, Error> {
        Ok(Lock::acquire(self.store.lease(), options, |message| self.emit(Event::Note { message })).await?)
    }

    pub(crate) async fn release_lock(&self, lock: &mut Option<Lock>) {
        let Some(lock) = lock.take() else { return };
        if let Err(error) = lock.release().await {
            self.emit(Event::Warning(&Diagnostic::new(format!("the lock is left to expire: {error}"))));
        }
    }

    /// Removes the chunks and the Lease of a run that was killed after it had recorded its end.
    pub(crate) async fn clear_litter(&self, lock: &mut Option<Lock>) {
        let held = match lock.take() {
            Some(held) => Ok(held),
            None => self.acquire_lock(LockOptions { timeout: Default::default(), ..self.options.lock }).await,
        };
        let cleared = async { Ok(self.store.collect_litter(lock.insert(held?)).await?) };
        match cleared.await {
            // It is the work of a run that is alive, or this user may only read.
            Ok(()) | Err(Error::State(berth_state::Error::Locked { .. })) => {}
            Err(Error::Cluster(error)) if error.is_forbidden() => {}
            Err(error) => self.warn_of_litter(&error),
        }
    }

    pub(crate) fn warn_of_litter(&self, error: &Error) {
        self.emit(Event::Warning(&Diagnostic::new(format!("unused parts of the record are left: {error}"))));
    }
}
