//! Reads packed weights back, a column at a time.

use super::packing::{PANEL_BYTES, PANEL_COLUMNS, PanelOrder, Part};
use super::{Packing, Scales};
use crate::element;
use crate::gemm::operands::BLOCK;

pub(in crate::gemm) struct Unpacked<'a> {
    packing: Packing,
    bytes: &'a [u8],
    order: PanelOrder,
}

impl<'a> Unpacked<'a> {
    pub(in crate::gemm) fn new(packing: Packing, bytes: &'a [u8]) -> Unpacked<'a> {
        Unpacked {
            packing,
            bytes,
            order: packing.panel_order(),
        }
    }

    pub(in crate::gemm) fn column(&self, batch: usize, column: usize) -> Vec<f64> {
        let batch = if self.packing.batches == 1 { 0 } else { batch };
        match self.packing.quantizes_activations {
            true => self.plain(batch, column),
            false => self.in_panels(batch, self.packing.place(batch, column)),
        }
    }

    fn plain(&self, batch: usize, column: usize) -> Vec<f64> {
        let ([weights, scales], quantization) =
            (self.packing.plain_operands(), self.packing.quantization);
        let read = |(_, element, matrix): (_, _, crate::gemm::Matrix), row, column| {
            element::read(element, self.bytes, matrix.index(row, column, batch))
        };
        let sharers = if quantization.scales == Scales::Columns {
            1
        } else {
            BLOCK
        };
        let weight = |row| {
            read(weights, row, column) * read(scales, quantization.group_of(row), column / sharers)
        };
        (0..self.packing.k).map(weight).collect()
    }

    fn in_panels(&self, batch: usize, column: usize) -> Vec<f64> {
        let Packing {
            k,
            activations,
            element,
            quantization,
            ..
        } = self.packing;
        let parts: Vec<Part> = self.packing.parts().collect();
        let read = |name: &str, index: usize| {
            let part = parts.iter().find(|part| part.name == name)?;
            Some(element::read(
                part.element,
                &self.bytes[part.bytes.clone()],
                index,
            ))
        };
        let (depth, mut weights) = (self.packing.depth(), vec![0.0; k]);
        let panels = &self.bytes
            [parts[0].bytes.start + column / PANEL_COLUMNS * k.div_ceil(depth) * PANEL_BYTES..];
        let of_column = read("column_scales", column).unwrap_or(1.0);
        for (index, &[_, first]) in self
            .order
            .places
            .iter()
            .enumerate()
            .filter(|(_, at)| at[0] == column % PANEL_COLUMNS)
        {
            for row in (first..k).step_by(depth) {
                let shared = quantization.group_of(row) * self.packing.padded_n() + column;
                let code = self.order.read(&panels[row / depth * PANEL_BYTES..], index);
                let value =
                    element::read(element, &[code], 0) - read("zeros", shared).unwrap_or(0.0);
                if let Some(weight) =
                    weights.get_mut(read("order", batch * k + row).map_or(row, |row| row as usize))
                {
                    *weight = super::weight(activations, value, read("scales", shared), of_column);
                }
            }
        }
        weights
    }
}
