//! A Bloom filter of fingerprints that answers from one cache line. Its bytes are part of the
//! store's format.

use andon_model::Fingerprint;

const BLOCK_BYTES: usize = 64;
/// About one wrong "maybe" in a thousand.
const BYTES_PER_ENTRY: usize = 2;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Block([u64; 8]);

pub(super) struct Filter(Vec<Block>);

/// Where a fingerprint falls in any filter: a block, and one bit in each of its words.
pub(super) struct Probe {
    place: u64,
    bits: [u64; 8],
}

impl From<Fingerprint> for Probe {
    fn from(Fingerprint { uid, rest }: Fingerprint) -> Self {
        Self {
            place: uid ^ rest,
            bits: std::array::from_fn(|word| 1 << (rest >> (6 * word) & 63)),
        }
    }
}

impl Filter {
    pub(super) fn of(fingerprints: impl ExactSizeIterator<Item = Fingerprint>) -> Self {
        let mut filter = Self(vec![
            Block::default();
            1 + fingerprints.len() * BYTES_PER_ENTRY / BLOCK_BYTES
        ]);
        for probe in fingerprints.map(Probe::from) {
            let block = filter.block(&probe);
            filter.0[block]
                .0
                .iter_mut()
                .zip(probe.bits)
                .for_each(|(word, bit)| *word |= bit);
        }
        filter
    }

    pub(super) fn may_hold(&self, probe: &Probe) -> bool {
        self.0[self.block(probe)]
            .0
            .iter()
            .zip(probe.bits)
            .fold(0, |missing, (word, bit)| missing | (!word & bit))
            == 0
    }

    fn block(&self, probe: &Probe) -> usize {
        ((u128::from(probe.place) * self.0.len() as u128) >> 64) as usize
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        self.0
            .iter()
            .flat_map(|block| block.0)
            .flat_map(u64::to_le_bytes)
            .collect()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        let block = |words: &[[u8; 8]; 8]| Block(words.map(u64::from_le_bytes));
        Self(
            bytes
                .as_chunks()
                .0
                .as_chunks()
                .0
                .iter()
                .map(block)
                .collect(),
        )
    }
}
