// The whole slide in small: where the view is, and what has been seen up close.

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
    const scale = Math.min(LONG_SIDE_PX / Math.max(slide.width, slide.height), Math.sqrt(AREA_PX / (slide.width * slide.height)));
    const [width, height] = [Math.ceil(slide.width * scale), Math.ceil(slide.height * scale)];
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    this.scale = scale * devicePixelRatio;

    // From the viewer's own coarsest tiles, which the browser already has.
    this.picture = new OffscreenCanvas(canvas.width, canvas.height);
    const span = slide.tile * 2 ** slide.top;
    for (let y = 0; y * span < slide.height; y++) {
      for (let x = 0; x * span < slide.width; x++) {
        const image = Object.assign(new Image(), { src: L.Util.template(slide.url, { level: slide.top, column: x, row: y }) });
        image.addEventListener("load", () => {
          const context = Object.assign(this.picture.getContext("2d"), { imageSmoothingQuality: "high" });
          const [left, top, right, bottom] = [x, y, x + 1, y + 1].map((edge) => Math.round(edge * span * this.scale));
          context.drawImage(image, left, top, right - left, bottom - top);
          this.draw(this.view);
        });
      }
    }

    const follow = (event) => {
      const within = (offset, most) => Math.min(Math.max(offset / scale, 0), most);
      if (event.buttons) goTo(within(event.offsetX, slide.width), within(event.offsetY, slide.height));
    };
    canvas.addEventListener("pointermove", follow);
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      follow(event);
    });
  }

  field(view) {
    return view.field.map((length) => length * this.scale);
  }

  markSeen(view) {
    if (view.scale >= (this.slide.mpp ? this.slide.mpp / SEEN_UM : SEEN_SCALE)) this.seen.rect(...this.field(view));
    this.draw(view);
  }

  draw(view) {
    this.view = view;
    const { width, height } = this.canvas;
    const [left, top, across, down] = this.field(view);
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
