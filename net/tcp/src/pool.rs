//! The buffers that frames wait in. A link has one only while it has something to write.

/// How many are kept for reuse.
const MOST_SPARE: usize = 32;

#[derive(Debug)]
pub struct Pool {
    /// The size of each.
    pub size: usize,
    spare: Vec<Box<[u8]>>,
    /// How many there are, in use or not.
    pub count: usize,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self { size, spare: Vec::new(), count: 0 }
    }

    #[inline]
    pub fn take(&mut self) -> Box<[u8]> {
        self.spare.pop().unwrap_or_else(|| {
            self.count += 1;
            vec![0; self.size].into()
        })
    }

    #[inline]
    pub fn give(&mut self, buffer: Box<[u8]>) {
        if self.spare.len() < MOST_SPARE {
            self.spare.push(buffer);
        } else {
            self.count -= 1;
        }
    }
}
