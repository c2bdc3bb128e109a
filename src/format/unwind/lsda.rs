//! The exception tables that gcc, clang and rustc share: call sites, chains of actions, and types.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::constants::*;
use gimli::{DwEhPe, Reader as _};
use rustc_hash::FxHashMap;

use super::pointer::Pointer;
use super::{Blob, pointer};
use crate::base::{Addr, Reader, put_sleb, put_uleb, reader};

/// A limit on the lists in a table, far above what compilers emit. It bounds the work on a damaged table, whose chains
/// of actions may loop.
const LENGTH_LIMIT: usize = 1 << 12;

/// The smallest call-site record: four numbers of one byte.
const SMALLEST_SITE: usize = 4;

/// What is known of the personality routine that reads a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Personality {
    /// It takes every form of table.
    #[default]
    Known,
    /// It is only known to take the form that the input has.
    Unknown,
}

/// The tables of all of a unit's parts, merged.
#[derive(Default)]
pub struct Exceptions {
    pub personality: Personality,
    /// The four-byte format of the input's call sites, if the personality routine may depend on it.
    fixed_site_encoding: Option<DwEhPe>,
    /// The call sites, by address. An exception from an instruction that none covers terminates the program.
    pub sites: Vec<CallSite>,
    /// The filters that each action tries in turn. Landing pads compare these numbers, so they must not change.
    actions: Vec<Vec<i64>>,
    types: BTreeMap<u64, Addr>,
    type_encoding: Option<DwEhPe>,
    /// The exception specifications that follow the types, as far as any is used.
    specifications: Vec<u8>,
}

#[derive(Debug, Clone)]
pub struct CallSite {
    pub range: Range<Addr>,
    pub handler: Handler,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Handler {
    pub pad: Option<Addr>,
    action: Option<u32>,
}

/// An exception table in the input. Its header does not say where it ends.
pub struct TableBytes<'a> {
    /// From its start to the end of its section.
    pub bytes: &'a [u8],
    pub address: Addr,
    /// The address of the next table that any FDE names.
    pub next_table: Addr,
    /// Whether the file is loaded where it was linked, so that an absolute pointer needs no relocation.
    pub is_fixed_address: bool,
}

struct Source<'a> {
    whole: Reader<'a>,
    address: Addr,
    actions: usize,
    /// Where the types end and the specifications start, and how a type is encoded.
    types: Option<(usize, DwEhPe)>,
    fixed_address: bool,
}

impl Exceptions {
    pub fn new(personality: Personality) -> Self {
        Self { personality, ..Self::default() }
    }

    /// Adds the table that describes `code`. Gives `None` if it is malformed, or disagrees with what is here about the
    /// meaning of a filter.
    pub fn add(&mut self, table: TableBytes<'_>, code: Range<Addr>) -> Option<()> {
        let (address, whole, fixed_address) = (table.address, reader(table.bytes), table.is_fixed_address);
        let mut input = whole;
        let encoding = |input: &mut Reader<'_>| input.read_u8().ok().map(DwEhPe);
        let end_of = |input: &mut Reader<'_>| {
            usize::try_from(input.read_uleb128().ok()?).ok()?.checked_add(input.offset_from(whole))
        };
        let own_base = match encoding(&mut input)? {
            DW_EH_PE_omit => None,
            encoding if encoding.is_indirect() || !(fixed_address || pointer::is_relative(encoding)) => return None,
            encoding => Some(Pointer::read(&mut input, encoding, whole, address)?.value),
        };
        let types = match encoding(&mut input)? {
            DW_EH_PE_omit => None,
            encoding => Some((end_of(&mut input)?, encoding)),
        };
        let site_encoding = encoding(&mut input).filter(|encoding| encoding.application() == DW_EH_PE_absptr)?;
        let source = Source { whole, address, actions: end_of(&mut input)?, types, fixed_address };

        if self.personality == Personality::Unknown {
            match site_encoding {
                _ if own_base.is_some() => return None,
                DW_EH_PE_uleb128 => {}
                DW_EH_PE_udata4 | DW_EH_PE_sdata4 => self.fixed_site_encoding = Some(site_encoding),
                _ => return None,
            }
        }

        // The fragments of one function share their actions, so each one's call sites seem to run on over the headers
        // and call sites of the others. Padding may come before the next header.
        let next_table = usize::try_from(table.next_table - address).unwrap_or(usize::MAX);
        let sites_end = source.actions.min(next_table.saturating_sub(SMALLEST_SITE - 1));
        let mut known = FxHashMap::default();
        let mut covered = code.start;
        while input.offset_from(whole) < sites_end {
            let mut number = || pointer::read_number(&mut input, site_encoding);
            let (start, len, pad) = (code.start + number()?, number()?, number()?);
            let action = input.read_uleb128().ok()?;
            if start < covered || start >= code.end {
                // Unwinders stop at the first site beyond the address that they look for.
                if own_base.is_some() || start >= code.end {
                    break;
                }
                return None;
            }
            covered = start + len.min(code.end - start);
            let pad = (pad != 0).then(|| own_base.unwrap_or(code.start) + pad);
            let action = match action.checked_sub(1).filter(|_| pad.is_some()) {
                None => None,
                Some(offset) => Some(match known.get(&offset) {
                    Some(&index) => index,
                    None => *known.entry(offset).insert_entry(self.add_action(&source, offset)?).get(),
                }),
            };
            self.sites.push(CallSite { range: start..covered, handler: Handler { pad, action } });
        }
        Some(())
    }

    fn add_action(&mut self, source: &Source<'_>, offset: u64) -> Option<u32> {
        let mut at = source.actions.checked_add(usize::try_from(offset).ok()?)?;
        let mut filters = Vec::new();
        while filters.len() < LENGTH_LIMIT {
            let mut input = reader(source.whole.slice().get(at..)?);
            let filter = input.read_sleb128().ok()?;
            match filter {
                0 => {}
                1.. => self.add_type(source, filter as u64)?,
                _ => self.add_specification(source, !filter as usize)?,
            }
            filters.push(filter);
            at = input.offset_from(source.whole);
            match input.read_sleb128().ok()? {
                0 => {
                    self.actions.push(filters);
                    return Some(self.actions.len() as u32 - 1);
                }
                next => at = at.checked_add_signed(isize::try_from(next).ok()?)?,
            }
        }
        None
    }

    fn types(&mut self, source: &Source<'_>) -> Option<(usize, DwEhPe)> {
        let (end, encoding) = source.types?;
        // An absolute pointer in position-independent code has a dynamic relocation, which a copy would lack.
        let movable = source.fixed_address || pointer::is_relative(encoding);
        (movable && *self.type_encoding.get_or_insert(encoding) == encoding).then_some((end, encoding))
    }

    fn add_type(&mut self, source: &Source<'_>, filter: u64) -> Option<()> {
        let (end, encoding) = self.types(source)?;
        let at = end.checked_sub(usize::try_from(filter).ok()?.checked_mul(pointer::width(encoding)?)?)?;
        let value =
            Pointer::read(&mut reader(source.whole.slice().get(at..)?), encoding, source.whole, source.address)?.value;
        (*self.types.entry(filter).or_insert(value) == value).then_some(())
    }

    fn add_specification(&mut self, source: &Source<'_>, offset: usize) -> Option<()> {
        let all = reader(source.whole.slice().get(self.types(source)?.0..)?);
        let mut input = reader(all.slice().get(offset..).filter(|_| offset < LENGTH_LIMIT)?);
        while let filter @ 1.. = input.read_uleb128().ok()? {
            self.add_type(source, filter)?;
        }
        let used = &all.slice()[..input.offset_from(all)];
        if used.starts_with(&self.specifications) {
            self.specifications = used.to_vec();
        }
        self.specifications.starts_with(used).then_some(())
    }

    /// The call sites that overlap a range.
    pub fn within(&self, range: Range<Addr>) -> impl Iterator<Item = &CallSite> {
        let first = self.sites.partition_point(|site| site.range.end <= range.start);
        self.sites[first..].iter().take_while(move |site| site.range.start < range.end)
    }

    /// Encodes the table of the fragment at `code`, whose sites and pads have their new addresses.
    pub fn encode(&self, code: Range<Addr>, sites: &[CallSite]) -> Blob {
        // Landing pads are offsets from the fragment's start if they all lie after it. Otherwise the table names a base
        // (LPStart) just below the lowest, so that they may lie in any fragment. The base cannot equal a pad, because
        // an offset of 0 means no pad.
        let pads = || sites.iter().filter_map(|site| site.handler.pad);
        let own_base = pads().min().filter(|&lowest| lowest <= code.start).map(|lowest| lowest.offset(-1));
        let (mut table, mut actions, mut offsets) = (Vec::new(), Vec::new(), FxHashMap::default());
        for site in sites {
            let pad = site.handler.pad.map_or(0, |pad| pad - own_base.unwrap_or(code.start));
            for number in [site.range.start - code.start, site.range.end - site.range.start, pad] {
                match self.fixed_site_encoding {
                    Some(_) => table.extend((number as u32).to_le_bytes()),
                    None => put_uleb(&mut table, number),
                }
            }
            let action = site.handler.action.map(|action| {
                *offsets.entry(action).or_insert_with(|| encode_action(&self.actions[action as usize], &mut actions))
            });
            put_uleb(&mut table, action.unwrap_or(0));
        }

        let mut blob = Blob::default();
        match own_base {
            None => blob.bytes.push(DW_EH_PE_omit.0),
            Some(base) => {
                let encoding = DW_EH_PE_pcrel | DW_EH_PE_sdata4;
                blob.bytes.push(encoding.0);
                blob.pointer(encoding, base);
            }
        }
        let mut body = vec![self.fixed_site_encoding.unwrap_or(DW_EH_PE_uleb128).0];
        put_uleb(&mut body, table.len() as u64);
        body.extend(table.iter().chain(&actions));
        let Some(encoding) = self.type_encoding.filter(|_| !actions.is_empty()) else {
            blob.bytes.push(DW_EH_PE_omit.0);
            blob.bytes.extend(body);
            return blob;
        };
        let count = self.types.keys().next_back().copied().unwrap_or(0);
        blob.bytes.push(encoding.0);
        put_uleb(&mut blob.bytes, body.len() as u64 + count * pointer::width(encoding).unwrap_or(0) as u64);
        blob.bytes.extend(body);
        for filter in (1..=count).rev() {
            blob.pointer(encoding, self.types.get(&filter).copied().unwrap_or_default());
        }
        blob.bytes.extend(&self.specifications);
        blob
    }
}

/// Appends a chain, and returns the number by which a call site names it.
fn encode_action(filters: &[i64], out: &mut Vec<u8>) -> u64 {
    let number = out.len() as u64 + 1;
    for (index, &filter) in filters.iter().enumerate() {
        put_sleb(out, filter);
        out.push(u8::from(index + 1 < filters.len()));
    }
    number
}
