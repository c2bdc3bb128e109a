//! Reads a YAML profile. Unknown keys are passed over.

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use rustc_hash::FxHashMap;

use super::syntax::Reader;
use super::{BYTE_ORDER_MARK, Block, Call, Document, Edge, Entry, Hashes, Header};

impl Document {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let (mut header, mut entries, mut places) = (None, Vec::new(), FxHashMap::default());
        Reader::document(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text), |reader| {
            reader.mapping(|reader, key| match key {
                b"header" => read_header(reader).map(|read| header = Some(read)),
                b"functions" => reader.sequence(|reader| {
                    let (id, entry) = read_entry(reader)?;
                    entries.push(entry);
                    places.insert(id, entries.len() as u32);
                    Ok(())
                }),
                _ => reader.skip(),
            })
        })?;
        places.remove(&0);
        for call in entries.iter_mut().flat_map(|entry| &mut entry.calls) {
            call.callee = places.get(&call.callee).copied().unwrap_or(0);
        }
        Ok(Self { header: header.context("it is YAML, but has no `header`, so it is not a profile")?, entries })
    }
}

fn read_header(reader: &mut Reader<'_>) -> Result<Header> {
    let (mut header, mut version, mut own_version) = (Header { is_depth_first: true, ..Header::default() }, None, None);
    reader.mapping(|reader, key| {
        match key {
            b"profile-version" => version = Some(reader.number::<u32>()?),
            b"rbolt-hashes" => own_version = Some(reader.number::<u32>()?),
            b"binary-name" => header.binary = reader.scalar()?.into(),
            b"binary-build-id" => header.build_id = reader.scalar()?.into(),
            b"profile-origin" => header.origin = reader.scalar()?.into(),
            b"profile-events" => header.events = reader.scalar()?.into(),
            b"profile-flags" => {
                reader.sequence(|reader| reader.scalar().map(|flag| header.is_sampled |= *flag == *b"sample"))?
            }
            b"dfs-order" => header.is_depth_first = !reader.scalar()?.eq_ignore_ascii_case(b"false"),
            b"hash-func" if *reader.scalar()? == *b"xxh3" => header.hashes = Hashes::LlvmXxh3,
            b"hash-func" => {}
            _ => reader.skip()?,
        }
        Ok(())
    })?;
    let version = version.context("its header has no `profile-version`")?;
    ensure!(version == 1, "it is a YAML profile of version {version}, and this rbolt reads version 1");
    if let Some(version) = own_version {
        let known = super::HASH_VERSION;
        ensure!(version == known, "it has rbolt's hashes of version {version}, and this rbolt reads version {known}");
        header.hashes = Hashes::Own;
    }
    Ok(header)
}

/// Reads one function. Also gives its `fid`, the number by which calls refer to it.
fn read_entry(reader: &mut Reader<'_>) -> Result<(u32, Entry)> {
    let (mut entry, mut id, mut hash) = (Entry::default(), 0, None);
    reader.mapping(|reader, key| {
        match key {
            b"name" => entry.name = without_alias_count(&reader.scalar()?).into(),
            b"fid" => id = reader.number()?,
            b"hash" => hash = Some(reader.number()?),
            b"exec" => entry.count = reader.number()?,
            b"extern" => entry.external = reader.number()?,
            b"nblocks" => entry.block_count = reader.number()?,
            b"blocks" => reader.sequence(|reader| read_block(reader, &mut entry))?,
            _ => reader.skip()?,
        }
        Ok(())
    })?;
    let hash = hash.filter(|_| !entry.name.is_empty());
    entry.hash = hash.ok_or_else(|| reader.error("the function that ends here lacks its `name` or its `hash`"))?;
    entry.blocks.sort_by_key(|block| block.id);
    entry.edges.sort_by_key(|edge| edge.from);
    entry.calls.sort_by_key(|call| call.from);
    if let Some(pair) = entry.blocks.windows(2).find(|pair| pair[0].id == pair[1].id) {
        return Err(reader.error(format_args!("the function that ends here lists block {} twice", pair[0].id)));
    }
    entry.blocks.shrink_to_fit();
    entry.edges.shrink_to_fit();
    entry.calls.shrink_to_fit();
    Ok((id, entry))
}

/// Strips the suffix, such as `(*2)`, that llvm-bolt adds to the name of a function with several symbols.
fn without_alias_count(name: &[u8]) -> &[u8] {
    let split = name.strip_suffix(b")").and_then(|name| name.rsplit_once_str("(*"));
    split.filter(|(_, count)| !count.is_empty() && count.iter().all(u8::is_ascii_digit)).map_or(name, |(name, _)| name)
}

fn read_block(reader: &mut Reader<'_>, entry: &mut Entry) -> Result<()> {
    let (mut block, mut id) = (Block::default(), None);
    let (first_edge, first_call) = (entry.edges.len(), entry.calls.len());
    reader.mapping(|reader, key| {
        match key {
            b"bid" => id = Some(reader.number()?),
            b"insns" => block.insns = reader.number()?,
            b"hash" => block.hash = reader.number()?,
            b"off" => block.far_offset = reader.number()?,
            b"exec" => block.count = reader.number()?,
            b"events" => block.samples = reader.number()?,
            b"succ" => reader.sequence(|reader| read_edge(reader).map(|edge| entry.edges.push(edge)))?,
            b"calls" => reader.sequence(|reader| read_call(reader).map(|call| entry.calls.push(call)))?,
            _ => reader.skip()?,
        }
        Ok(())
    })?;
    block.id = id.ok_or_else(|| reader.error("the block that ends here has no `bid`"))?;
    entry.edges[first_edge..].iter_mut().zip(0..).for_each(|(edge, rank)| (edge.from, edge.rank) = (block.id, rank));
    entry.calls[first_call..].iter_mut().for_each(|call| call.from = block.id);
    entry.blocks.push(block);
    Ok(())
}

fn read_edge(reader: &mut Reader<'_>) -> Result<Edge> {
    let (mut edge, mut to) = (Edge::default(), None);
    reader.mapping(|reader, key| match key {
        b"bid" => reader.number().map(|id| to = Some(id)),
        b"cnt" => reader.number().map(|count| edge.count = count),
        b"mis" => reader.number().map(|count| edge.mispredicted = count),
        _ => reader.skip(),
    })?;
    Ok(Edge { to: to.ok_or_else(|| reader.error("a successor has no `bid`"))?, ..edge })
}

fn read_call(reader: &mut Reader<'_>) -> Result<Call> {
    let (mut call, mut offset) = (Call::default(), None);
    reader.mapping(|reader, key| match key {
        b"off" => reader.number().map(|read| offset = Some(read)),
        b"fid" => reader.number().map(|id| call.callee = id),
        b"disc" => reader.number().map(|secondary_entry| call.secondary_entry = secondary_entry),
        b"cnt" => reader.number().map(|count| call.count = count),
        b"mis" => reader.number().map(|count| call.mispredicted = count),
        _ => reader.skip(),
    })?;
    Ok(Call { offset: offset.ok_or_else(|| reader.error("a call has no `off`"))?, ..call })
}
