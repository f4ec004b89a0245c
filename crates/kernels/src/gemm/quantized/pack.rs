//! Puts weights into the order in which kernels read them.

use rayon::prelude::*;

use super::packing::{NVFP4_GROUP, PANEL_BYTES, PANEL_COLUMNS, Part};
use super::{Packed, Packing, Scales, Weights, rounded};
use crate::element::{self, Element, is_float};
use crate::gemm::operands::BLOCK;
use crate::launch::Error;

impl Weights {
    /// The scales of the groups of `column`, which counts through all matrices.
    fn scales_of(&self, column: usize) -> &[f32] {
        let count = if self.scales.is_empty() {
            0
        } else {
            self.groups()
        };
        &self.scales[column * count..][..count]
    }

    /// The scales of a column's groups as a kernel has them, and the column's own.
    fn split_scales(&self, column: usize) -> (Vec<f64>, f64) {
        let (scales, global) = (self.scales_of(column), self.global_scales[column]);
        let shift = match self.quantization.scales {
            Scales::None | Scales::Columns => {
                return (Vec::new(), (scales.first().unwrap_or(&1.0) * global).into());
            }
            // The scales of fp8 are often subnormal in f16, so the column takes their exponent.
            Scales::Groups(group) if is_float(self.element) && group != NVFP4_GROUP => {
                let most = scales
                    .iter()
                    .map(|scale| scale.abs())
                    .fold(f32::MIN_POSITIVE, f32::max);
                most.log2().ceil().min(127.0).exp2()
            }
            Scales::Groups(_) => 1.0,
        };
        let shifted = scales
            .iter()
            .map(|&scale| f64::from(scale) / f64::from(shift));
        (shifted.collect(), (shift * global).into())
    }

    /// The weights that a kernel for `activations` multiplies by, column by column.
    pub fn dequantized(&self, activations: Element) -> Vec<f64> {
        let (mut weights, groups) = (vec![0.0; self.values.len()], self.groups());
        // The 8-bit kernels apply all scales in f32.
        let activations = if self.quantizes_activations {
            Element::F64
        } else {
            activations
        };
        for (column, weights) in weights.chunks_mut(self.k.max(1)).enumerate() {
            let (of_groups, of_column) = self.split_scales(column);
            for index in 0..self.k {
                let (row, group) = (
                    self.row(column / self.n, index),
                    self.quantization.group_of(index),
                );
                let zero = self
                    .zeros
                    .get(column * groups + group)
                    .map_or(0.0, |&zero| zero.into());
                let value =
                    element::read(self.element, &self.values[column * self.k + row..], 0) - zero;
                weights[row] =
                    super::weight(activations, value, of_groups.get(group).copied(), of_column);
            }
        }
        weights
    }

    /// What they would be packed as, if they were `gated` and `quantized` the activations.
    pub(crate) fn packing(
        &self,
        activations: Element,
        [gated, quantizes]: [bool; 2],
    ) -> Result<Packing, Error> {
        let packing = Packing {
            permuted: self.order.is_some(),
            batches: self.batches,
            gated,
            quantizes_activations: quantizes,
            ..Packing::new(self.shape(), activations, self.element, self.quantization)?
        };
        packing.check()?;
        if quantizes && self.quantization.scales != Scales::Columns {
            let scales = |column| (self.scales_of(column), self.global_scales[column]);
            let differs =
                |&column: &usize| scales(column) != scales(column - column % self.n % BLOCK);
            let why = match (0..self.batches * self.n).find(differs) {
                Some(column) => format!("differ within the block of column {}", column % self.n),
                None if gated && !self.n.is_multiple_of(2 * BLOCK) => {
                    format!("are for halves of {} columns", self.n / 2)
                }
                None => return Ok(packing),
            };
            return Err(Error::argument(
                "scales",
                format!("{why}, but quantized activations need one for each 128x128"),
            ));
        }
        Ok(packing)
    }

    /// Packs them for activations of s8, f16 or bf16. The scales of groups are rounded to that type.
    ///
    /// # Errors
    /// If no kernel has these types, or a scale is too large for its type.
    pub fn pack(&self, activations: Element) -> Result<Packed, Error> {
        self.pack_as(self.packing(activations, [self.gated, self.quantizes_activations])?)
    }

    /// `packing` is from [`Weights::packing`].
    pub(crate) fn pack_as(&self, packing: Packing) -> Result<Packed, Error> {
        let mut bytes = packing.blank();
        if packing.quantizes_activations {
            self.pack_plainly(&packing, &mut bytes);
        } else {
            for part in packing.parts() {
                self.pack_part(&packing, &part, &mut bytes[part.bytes.clone()])?;
            }
        }
        Ok(Packed { packing, bytes })
    }

    fn pack_plainly(&self, packing: &Packing, bytes: &mut [u8]) {
        let [(_, _, weights), (_, _, scales)] = packing.plain_operands();
        let sharers = if self.quantization.scales == Scales::Columns {
            1
        } else {
            BLOCK
        };
        for index in 0..self.batches * self.n {
            let (batch, column) = (index / self.n, index % self.n);
            bytes[weights.index(0, column, batch)..][..self.k]
                .copy_from_slice(&self.values[index * self.k..][..self.k]);
            for (group, scale) in self.scales_of(index).iter().enumerate() {
                let at = scales.index(group, column / sharers, batch);
                element::write(
                    Element::F32,
                    bytes,
                    at,
                    (scale * self.global_scales[index]).into(),
                );
            }
        }
    }

    fn pack_part(&self, packing: &Packing, part: &Part, bytes: &mut [u8]) -> Result<(), Error> {
        let (groups, pitch) = (self.groups(), packing.padded_n());
        let columns = (0..self.batches * self.n)
            .map(|index| (index, packing.place(index / self.n, index % self.n)));
        let mut write =
            |index: usize, value: f64| element::write(part.element, bytes, index, value);
        match part.name {
            "b" => {
                let mut sources = vec![None; pitch];
                columns.for_each(|(column, place)| sources[place] = Some(column));
                self.pack_panels(packing, &sources, bytes);
            }
            "order" => (self.rows().enumerate()).for_each(|(index, row)| write(index, row as f64)),
            "column_scales" => {
                columns.for_each(|(column, place)| write(place, self.split_scales(column).1))
            }
            "zeros" => columns.for_each(|(column, place)| {
                (0..groups).for_each(|group| {
                    write(
                        group * pitch + place,
                        self.zeros[column * groups + group].into(),
                    )
                });
            }),
            _ => {
                for (column, place) in columns {
                    for (group, scale) in self.split_scales(column).0.into_iter().enumerate() {
                        if rounded(part.element, scale).is_infinite() {
                            let (scale, ty) = (scale as f32, part.element);
                            let why = format!(
                                "has {scale} in row {group}, column {column}, which is too large for {ty}"
                            );
                            return Err(Error::argument("scales", why));
                        }
                        write(group * pitch + place, scale);
                    }
                }
            }
        }
        Ok(())
    }

    /// `sources` has the column that goes to each place.
    fn pack_panels(&self, packing: &Packing, sources: &[Option<usize>], bytes: &mut [u8]) {
        let (order, depth) = (packing.panel_order(), packing.depth());
        let along_k = self.k.div_ceil(depth);
        bytes
            .par_chunks_mut(PANEL_BYTES)
            .enumerate()
            .for_each(|(number, panel)| {
                let (left, top) = (number / along_k * PANEL_COLUMNS, number % along_k * depth);
                let batch = left / (sources.len() / self.batches);
                for (index, [across, down]) in order.places.iter().enumerate() {
                    if let Some(column) = sources[left + across].filter(|_| top + down < self.k) {
                        let value = self.values[column * self.k + self.row(batch, top + down)];
                        order.write(panel, index, value);
                    }
                }
            });
    }
}
