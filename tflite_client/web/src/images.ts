/** Image files as the bytes that the Python client reads from them. */

import { clip, range, sum } from "./arrays";
import { FedAvgError } from "./errors";
import type { DataSpec } from "./manifest";

export interface LabelledImage {
  image: Blob;
  label?: string | number;
  /** For messages, and beside its prediction. */
  name?: string;
}

interface Picture {
  bytes: Uint8Array;
  /** Its width and its height. */
  size: number[];
  channels: number;
}

const PRECISION = 2 ** 22;

function bicubic(distance: number): number {
  const x = Math.abs(distance);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

/** Along one axis, with Pillow's bicubic filter. A canvas's differ between browsers. */
function resized(picture: Picture, axis: number, length: number, span: number): Picture {
  const { bytes, size, channels } = picture;
  const [scale, margin] = [span / length, (size[axis] - span) / 2];
  const reach = Math.max(scale, 1);
  const filters = range(length).map((at) => {
    const centre = margin + (at + 0.5) * scale;
    const first = Math.max(Math.trunc(centre - 2 * reach + 0.5), 0);
    const end = Math.min(Math.trunc(centre + 2 * reach + 0.5), size[axis]);
    const shape = range(end - first).map((i) => bicubic((first + i - centre + 0.5) / reach));
    return { first, weights: shape.map((one) => Math.round((one / sum(shape)) * PRECISION)) };
  });
  const stride = axis ? size[0] * channels : channels;
  const result = new Uint8Array((bytes.length / size[axis]) * length).map((_, at) => {
    const { first, weights } = filters[Math.floor(at / stride) % length];
    const start = (Math.floor(at / stride / length) * size[axis] + first) * stride + (at % stride);
    const total = weights.reduce((part, one, i) => part + one * bytes[start + i * stride], 0);
    return clip(Math.floor(total / PRECISION + 0.5), 0, 255);
  });
  return { bytes: result, size: size.with(axis, length), channels };
}

async function decoded({ image, name }: LabelledImage, channels: number): Promise<Picture> {
  const bitmap = await createImageBitmap(image, { colorSpaceConversion: "none" }).catch(() => {
    throw new FedAvgError(`Cannot read ${name ?? "a file"} as an image.`);
  });
  const { width, height } = bitmap;
  const pen = new OffscreenCanvas(width, height).getContext("2d")!;
  pen.fillStyle = "white";
  pen.fillRect(0, 0, width, height);
  pen.drawImage(bitmap, 0, 0);
  bitmap.close();
  const { data } = pen.getImageData(0, 0, width, height);
  const grey = (at: number) =>
    (19595 * data[4 * at] + 38470 * data[4 * at + 1] + 7471 * data[4 * at + 2] + 0x8000) >> 16;
  const bytes = new Uint8Array(width * height * channels).map((_, at) =>
    channels === 1 ? grey(at) : data[at + Math.floor(at / 3)],
  );
  return { bytes, size: [width, height], channels };
}

export const takesImages = ({ input_shape: shape, feature_names }: DataSpec): boolean =>
  !feature_names && (shape.length === 2 || (shape.length === 3 && [1, 3].includes(shape[2])));

/** It is squashed to the model's size, unless a pretrained encoder crops. */
export async function pixels(image: LabelledImage, spec: DataSpec): Promise<Uint8Array> {
  if (!takesImages(spec)) {
    const shape = spec.input_shape.join(", ");
    throw new FedAvgError(`The model takes arrays of shape (${shape}), and not images.`);
  }
  const [height, width, channels = 1] = spec.input_shape;
  const picture = await decoded(image, channels);
  const zoom = Math.min(picture.size[0] / width, picture.size[1] / height);
  const spans = spec.encoder?.image?.crops ? [zoom * width, zoom * height] : picture.size;
  return resized(resized(picture, 0, width, spans[0]), 1, height, spans[1]).bytes;
}
