/** A canvas to draw a digit on, and the drawing in MNIST's form. */

import { make } from "./dom";

const [SIDE, BOX, STROKE] = [28, 20, 22];

export class Pad {
  private readonly pen: CanvasRenderingContext2D;
  private points: number[][] = [];

  constructor(
    private readonly canvas: HTMLCanvasElement,
    onStroke: () => void,
  ) {
    this.pen = canvas.getContext("2d")!;
    Object.assign(this.pen, { lineWidth: STROKE, lineCap: "round", strokeStyle: "white" });
    const draw = (event: PointerEvent, from?: number[]) => {
      const zoom = canvas.width / canvas.clientWidth;
      const point = [event.offsetX * zoom, event.offsetY * zoom];
      this.pen.stroke(new Path2D(`M${(from ?? point).join()} L${point.join()}`));
      this.points.push(point);
    };
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      draw(event);
    };
    canvas.onpointermove = (event) => {
      if (canvas.hasPointerCapture(event.pointerId)) draw(event, this.points.at(-1));
    };
    canvas.onpointerup = onStroke;
  }

  get isEmpty(): boolean {
    return !this.points.length;
  }

  clear(): void {
    this.points = [];
    this.pen.clearRect(0, 0, this.canvas.width, this.canvas.height);
  }

  /** Fitted into a box of 20 pixels, in the middle of 28. */
  digit(): HTMLCanvasElement {
    const [[left, right], [top, bottom]] = [0, 1].map((axis) => {
      const places = this.points.map((point) => point[axis]);
      return [Math.min(...places), Math.max(...places)];
    });
    const zoom = BOX / (Math.max(right - left, bottom - top) + STROKE);
    const small = make("canvas", { width: SIDE, height: SIDE });
    const pen = small.getContext("2d")!;
    pen.imageSmoothingQuality = "high";
    const [x, y] = [left + right, top + bottom].map((twice) => (SIDE - zoom * twice) / 2);
    pen.drawImage(this.canvas, x, y, zoom * this.canvas.width, zoom * this.canvas.height);
    return small;
  }
}

export function pixelsOf(digit: HTMLCanvasElement, right = 0, down = 0): Uint8Array {
  const { data } = digit.getContext("2d")!.getImageData(-right, -down, SIDE, SIDE);
  return new Uint8Array(SIDE * SIDE).map((_, at) => data[4 * at + 3]);
}
