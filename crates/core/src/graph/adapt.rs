//! Makes room for adapters. Their ops are added only as a graph is lowered, so they are no part of its fingerprint.

use std::ops::Range;

use super::{Graph, Node, Op, Rows, Shape, Value};
use crate::adapter::{Room, Site, SiteId};

impl Graph {
    /// Marks the result of a [`linear`](Self::linear) as a site, whose parts have these widths.
    pub fn site(&mut self, product: Value, widths: impl IntoIterator<Item = usize>) -> SiteId {
        let Op::Linear { input, .. } = self.nodes[product.index()].op else { panic!("only a product can be a site") };
        let next = |end: &mut usize, width| Some(std::mem::replace(end, *end + width)..*end);
        let parts: Vec<Range<usize>> = widths.into_iter().scan(0, next).collect();
        assert_eq!(parts.last().map(|last| last.end), Some(self.width(product)), "a site's parts are all its outputs");
        self.sites.push((product, Site { depth: self.width(input), parts }));
        SiteId(self.sites.len() as u32 - 1)
    }

    /// Has every site take adapters. With no slots, which is the default, none does.
    pub fn make_room(&mut self, room: Room) {
        self.room = room;
    }

    /// `nodes`, with each site's product followed by its adapters' ops.
    pub(super) fn with_adapters(&mut self, nodes: Vec<Node<Value>>) -> Vec<Node<Value>> {
        let mut adapted = Vec::new();
        for node in nodes {
            let index = self.sites.iter().position(|(product, _)| *product == node.output && self.room.slots > 0);
            let (Some(index), Op::Linear { input, .. }) = (index, node.op) else {
                adapted.push(node);
                continue;
            };
            let (site, width) = (SiteId(index as u32), self.sites[index].1.parts.len() * self.room.rank);
            let (sums, reduced) = (self.shapes[node.output.index()], Shape { rows: Rows::Tokens, width });
            let [sums, reduced] = [sums, reduced].map(|shape| self.new_value(shape));
            adapted.extend([
                Node { op: node.op, output: sums },
                Node { op: Op::Shrink { input, site }, output: reduced },
                Node { op: Op::Expand { reduced, sums, site }, output: node.output },
            ]);
        }
        adapted
    }
}
