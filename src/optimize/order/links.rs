//! Tracks which chains have edges between them, as chains merge. In this folder a link is the set of all edges between
//! two chains, and has nothing to do with the links in lowered code.

use smallvec::SmallVec;

/// Indices into a table of edges that the user of [`Links`] keeps.
pub(super) type Edges = SmallVec<[u32; 4]>;

/// All the edges between two chains, in both directions.
pub(super) struct Link {
    pub ends: [u32; 2],
    /// Empty once the link has been absorbed.
    pub edges: Edges,
}

impl Link {
    fn other_end(&self, chain: u32) -> u32 {
        self.ends[0] ^ self.ends[1] ^ chain
    }
}

pub(super) struct Links {
    links: Vec<Link>,
    /// Each chain's links. Absorbed ones stay listed until the chain next merges, because removing them at once would
    /// take a search.
    of_chain: Vec<SmallVec<[u32; 4]>>,
    /// During a merge, the surviving chain's link to each neighbour.
    towards: Vec<Option<u32>>,
}

impl Links {
    /// Groups edges, given as the chains at their two ends. Those inside one chain are left out.
    pub fn new(chains: usize, edges: impl Iterator<Item = [u32; 2]>) -> Self {
        let mut sorted: Vec<([u32; 2], u32)> =
            edges.zip(0..).filter(|([a, b], _)| a != b).map(|([a, b], edge)| ([a.min(b), a.max(b)], edge)).collect();
        sorted.sort_unstable();
        let links: Vec<Link> = sorted
            .chunk_by(|a, b| a.0 == b.0)
            .map(|group| Link { ends: group[0].0, edges: group.iter().map(|&(_, edge)| edge).collect() })
            .collect();
        let mut of_chain = vec![SmallVec::new(); chains];
        for (link, id) in links.iter().zip(0..) {
            for end in link.ends {
                of_chain[end as usize].push(id);
            }
        }
        Self { links, of_chain, towards: vec![None; chains] }
    }

    /// One more than the highest link id. Merging makes no new ones.
    pub fn id_limit(&self) -> u32 {
        self.links.len() as u32
    }

    pub fn get(&self, link: u32) -> &Link {
        &self.links[link as usize]
    }

    /// The links of `chain`, which must be the result of the latest merge. Other chains may still list absorbed links.
    pub fn of_merged(&self, chain: u32) -> &[u32] {
        &self.of_chain[chain as usize]
    }

    /// Merges the two chains of `link` into the chain `kept`, and returns the edges that are now inside it.
    ///
    /// A neighbour of both chains had two links and is left with one. `absorbed` is called with the link that goes, and
    /// the link that takes over its edges.
    pub fn merge(&mut self, link: u32, kept: u32, mut absorbed: impl FnMut(u32, u32)) -> Edges {
        let Self { links, of_chain, towards } = self;
        let gone = links[link as usize].other_end(kept);
        let inside = std::mem::take(&mut links[link as usize].edges);
        let moved = std::mem::take(&mut of_chain[gone as usize]);
        let own = &mut of_chain[kept as usize];

        own.retain(|&mut id| {
            let link = &links[id as usize];
            let live = !link.edges.is_empty();
            if live {
                towards[link.other_end(kept) as usize] = Some(id);
            }
            live
        });
        for id in moved {
            let link = &mut links[id as usize];
            if link.edges.is_empty() {
                continue;
            }
            let neighbour = link.other_end(gone);
            if let Some(heir) = towards[neighbour as usize] {
                let edges = std::mem::take(&mut link.edges);
                links[heir as usize].edges.extend_from_slice(&edges);
                absorbed(id, heir);
            } else {
                link.ends = [kept, neighbour];
                own.push(id);
            }
        }
        for &id in own.iter() {
            towards[links[id as usize].other_end(kept) as usize] = None;
        }
        inside
    }
}
