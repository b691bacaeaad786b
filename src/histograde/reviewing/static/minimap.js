// The whole slide in small: where the view is, and what has been seen up close.

import { clamp } from "page";

const LONG_SIDE_PX = 260;
const AREA_PX = 26000;
// A field counts as seen from this scale: about 4x, or where the resolution is not known, a quarter of full size.
const SEEN_UM = 2.5;
const SEEN_SCALE = 0.25;

export class Minimap {
  seen = new Path2D();

  constructor(canvas, slide, goTo) {
    this.canvas = canvas;
    this.slide = slide;
    const [left, top, width, height] = slide.box;
    const scale = Math.min(LONG_SIDE_PX / Math.max(width, height), Math.sqrt(AREA_PX / (width * height)));
    const [across, down] = [Math.ceil(width * scale), Math.ceil(height * scale)];
    Object.assign(canvas.style, { width: `${across}px`, height: `${down}px` });
    Object.assign(canvas, { width: across * devicePixelRatio, height: down * devicePixelRatio });
    this.scale = scale * devicePixelRatio;
    this.loadPicture();

    const follow = ({ buttons, offsetX, offsetY }) =>
      buttons && goTo(left + clamp(offsetX / scale, 0, width), top + clamp(offsetY / scale, 0, height));
    canvas.addEventListener("pointermove", follow);
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      follow(event);
    });
  }

  /** From the viewer's own coarsest tiles, which the browser already has. */
  loadPicture() {
    const { box, tile, top: level, url } = this.slide;
    const span = tile * 2 ** level;
    this.picture = new OffscreenCanvas(this.canvas.width, this.canvas.height);
    const context = Object.assign(this.picture.getContext("2d"), { imageSmoothingQuality: "high" });
    for (let row = Math.floor(box[1] / span); row * span < box[1] + box[3]; row++) {
      for (let column = Math.floor(box[0] / span); column * span < box[0] + box[2]; column++) {
        const image = Object.assign(new Image(), { src: L.Util.template(url, { level, column, row }) });
        image.addEventListener("load", () => {
          const [x, y, across, down] = this.shrunk([column * span, row * span, span, span]);
          context.drawImage(image, Math.floor(x), Math.floor(y), Math.ceil(across) + 1, Math.ceil(down) + 1);
          this.draw(this.view);
        });
      }
    }
  }

  /** A box of the slide, on this canvas. */
  shrunk([x, y, width, height]) {
    return [x - this.slide.box[0], y - this.slide.box[1], width, height].map((length) => length * this.scale);
  }

  markSeen(view) {
    if (view.scale >= (this.slide.mpp ? this.slide.mpp / SEEN_UM : SEEN_SCALE))
      this.seen.rect(...this.shrunk(view.field));
    this.draw(view);
  }

  draw(view) {
    this.view = view;
    const { width, height } = this.canvas;
    const [left, top, across, down] = this.shrunk(view.field);
    this.canvas.hidden = left <= 0 && top <= 0 && left + across >= width - 2 && top + down >= height - 2;
    // Turned about its middle, then put back in the corner.
    const shift = view.quarters % 2 ? (width - height) / devicePixelRatio / 2 : 0;
    this.canvas.style.transform = `translate(${shift}px, ${shift}px) rotate(${view.quarters / 4}turn)`;
    const context = this.canvas.getContext("2d");
    context.drawImage(this.picture, 0, 0);
    context.fillStyle = "#1f2a3830";
    context.fillRect(0, 0, width, height);
    context.save();
    context.clip(this.seen);
    context.drawImage(this.picture, 0, 0);
    context.restore();
    Object.assign(context, { strokeStyle: "#0072b2", lineWidth: 2 * devicePixelRatio });
    context.strokeRect(left, top, across, down);
  }
}
