//! Spins on `Region::read` until another thread writes. An optimiser reads just once what only a data race could
//! change, and the loop then never ends.

use std::{thread, time::Duration};

use corewire::{Context, Options, Region, RegionFlags, Result};

#[inline(never)]
fn await_change<const LEN: usize>(region: &Region) {
    let mut bytes = [0; LEN];
    while bytes[LEN - 1] == 0 {
        region.read(0, &mut bytes);
    }
}

fn race<const LEN: usize>(context: &Context) -> Result<()> {
    let region = context.allocate(LEN, RegionFlags::empty())?;
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(50));
            region.write(0, &[1; LEN]);
        });
        await_change::<LEN>(&region);
    });
    Ok(())
}

fn main() -> Result<()> {
    let context = Options::new()?.set("transports", "self,shm")?.open()?;
    race::<1>(&context)?;
    race::<8>(&context)?;
    race::<64>(&context)
}
